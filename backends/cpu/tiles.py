"""The innermost loop of a histogram: rows added to a tile of bundles."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT32, INT64, emit_prefetch
from gpuboost.backends.layout import MAX_CODES

# A little over MAX_CODES, so that the same byte of every bundle does not share one cache set.
BUNDLE_CELLS = MAX_CODES + 8
TILE_BUNDLES = 32
PREFETCH_ROWS = 24
# With this few bundles, finding a row costs as much as adding it, so consecutive rows get a loop.
FEW_BUNDLES = 12


@intrinsic
def add_rows(
    typing: Any,
    cells: Any,
    n_bundles: Any,
    codes: Any,
    rows: Any,
    planes: Any,
    words: Any,
    picks: Any,
) -> Any:
    """``cells[bundle, byte] += statistics`` for each of the rows and a tile's bundles.

    ``codes`` is a pointer to the tile in row 0 and the width of a row, and ``planes`` a pointer and
    a plane's size. ``words`` is the plane of each word of a cell, and they add as one vector.
    ``rows`` is a pointer, which is read PREFETCH_ROWS past its size; that size; and the first row
    if they are consecutive and the bundles are few, or else -1.
    There is an unrolled loop for each number of bundles, which loads four bytes at a time.
    With ``picks``, a pointer, the bundles are those that it lists, of which the tile is the first.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = INT64 if len(words) == 1 else ir.VectorType(INT64, len(words))
        table = builder.bitcast(arguments[0], cell.as_pointer())
        (tile, width), (members, size, first_row), (plane, n_rows), numbers = (
            cgutils.unpack_tuple(builder, given) for given in arguments[2:6]
        )
        sources = [builder.gep(plane, [builder.mul(number, n_rows)]) for number in numbers]

        def member(at: Any) -> Any:
            return builder.zext(builder.load(builder.gep(members, [at])), INT64)

        def addresses(row: Any) -> list[Any]:
            quads = builder.bitcast(
                builder.gep(tile, [builder.mul(row, width)]), INT32.as_pointer()
            )
            return [quads, *(builder.gep(source, [row]) for source in sources)]

        def load_codes(quads: Any, count: int, offsets: list[Any]) -> Iterator[Any]:
            row = builder.bitcast(quads, tile.type)
            for first in range(0, len(offsets), 8):
                yield from [
                    builder.load(builder.gep(row, [at])) for at in offsets[first : first + 8]
                ]
            for bundle in range(0 if offsets else count):
                if bundle % 4 == 0:
                    quad = builder.load(builder.gep(quads, [INT64(bundle // 4)]), align=1)
                yield builder.and_(builder.lshr(quad, INT32(8 * (bundle % 4))), INT32(255))

        def add_row(at: Any, count: int, consecutive: bool, offsets: list[Any]) -> None:
            if not consecutive:
                for address in addresses(member(builder.add(at, INT64(PREFETCH_ROWS)))):
                    emit_prefetch(builder, address)
            quads, *statistics = addresses(
                builder.add(first_row, at) if consecutive else member(at)
            )
            parts = [builder.load(address) for address in statistics]
            value = parts[0] if len(parts) == 1 else cell(ir.Undefined)
            for lane, part in enumerate(parts if len(parts) > 1 else []):
                value = builder.insert_element(value, part, INT32(lane))
            # The last plane is 0 only for rows outside the bag.
            with builder.if_then(builder.icmp_signed("!=", parts[-1], INT64(0)), likely=True):
                for bundle, code in enumerate(load_codes(quads, count, offsets)):
                    first = builder.gep(table, [builder.zext(code, INT64)])
                    target = builder.gep(first, [INT64(bundle * BUNDLE_CELLS)])
                    builder.store(builder.add(builder.load(target), value), target)

        done = builder.append_basic_block()
        is_run = builder.icmp_signed(">=", first_row, INT64(0))
        switch = builder.switch(
            builder.select(is_run, builder.neg(arguments[1]), arguments[1]), done
        )
        for count in (*range(-FEW_BUNDLES, 0), *range(1, TILE_BUNDLES + 1)):
            case = builder.append_basic_block()
            switch.add_case(INT64(count), case)
            builder.position_at_end(case)
            listed = range(0 if picks == types.none else abs(count))
            offsets = [builder.load(builder.gep(arguments[6], [INT64(at)])) for at in listed]
            offsets = [builder.sub(offset, offsets[0]) for offset in offsets]
            with cgutils.for_range(builder, size) as loop:
                add_row(loop.index, abs(count), count < 0, offsets)
            builder.branch(done)
        builder.position_at_end(done)

    return types.none(cells, types.int64, codes, rows, planes, words, picks), generate
