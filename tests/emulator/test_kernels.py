"""The emulator computes what a GPU would, and catches each kind of planted bug."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from . import CompileError, KernelError
from .kernels import load

pytestmark = pytest.mark.emulated

SOURCE = """
typedef unsigned long long u64;
constexpr unsigned ALL = 0xffffffffu;
constexpr int THREADS = 128;

extern "C" __global__ void __launch_bounds__(2 * THREADS)
histogram(const unsigned char* __restrict__ codes, long long n_rows, u64* counts) {
  extern __shared__ unsigned shared_words[];
  for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) shared_words[bin] = 0;
  __syncthreads();  // zeroed
  const long long step = gridDim.x * blockDim.x;
  for (long long row = blockIdx.x * blockDim.x + threadIdx.x; row < n_rows; row += step)
    atomicAdd(&shared_words[codes[row]], 1u);
  __syncthreads();  // counted
  for (int bin = threadIdx.x; bin < 256; bin += blockDim.x)
    atomicAdd(&counts[bin], (u64)shared_words[bin]);
}

template <class T> __device__ __forceinline__ T block_scan(T value) {
  __shared__ T totals[THREADS / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T below = __shfl_up_sync(ALL, value, distance);
    if (lane >= distance) value += below;
  }
  if (lane == 31) totals[warp] = value;
  __syncthreads();  // totalled
  const T* earlier = totals;
  for (int other = 0; other < warp; other++) value += earlier[other];
  return value;
}

extern "C" __global__ void scan(const long long* values, long long* sums) {
  const int row = blockIdx.x * THREADS + threadIdx.x;
  sums[row] = block_scan(values[row]);
}

extern "C" __global__ void warp_operations(const double* values, double* results) {
  if (threadIdx.x >= 64) return;
  const double value = values[threadIdx.x];
  double* out = results + threadIdx.x * 7;
  out[0] = __shfl_sync(ALL, value, 35);
  out[1] = __shfl_down_sync(ALL, (float)value, 2);
  out[2] = __shfl_xor_sync(ALL, (int)value, 5);
  out[3] = __popc(__ballot_sync(ALL, value < 40));
  out[4] = __ffs(__ballot_sync(ALL, value >= 40));
  out[5] = __any_sync(ALL, value == 3);
  out[6] = __syncthreads_or(value == 3) + 2 * __syncthreads_or(value < 0);
}

extern "C" __global__ void take_tickets(int* next, int* tickets, long long* largest) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = block * blockDim.x + threadIdx.x;
  tickets[thread] = atomicAdd(next, 1);
  atomicMax(largest, thread - 1000LL);
}

extern "C" __global__ void gather(const float* x, long long stride, double scale, double* out) {
  out[threadIdx.x] = floor(sqrt(fabs(x[threadIdx.x * stride] * scale)));
}

struct Padded { double gain; int bin; };
__device__ Padded better(Padded a, Padded b) { return a.gain > b.gain ? a : b; }

extern "C" __global__ void mixed_widths(uint4* words, int* best) {
  __shared__ __align__(16) unsigned char bytes[32];
  __shared__ Padded candidates[33];
  const int table[4] = {3, 1, 4, 1};
  const auto look_up = [&](int index) { return table[index % 4]; };
  bytes[threadIdx.x] = threadIdx.x;
  candidates[threadIdx.x].gain = look_up(threadIdx.x);
  candidates[threadIdx.x].bin = threadIdx.x;
  __syncwarp();
  if (threadIdx.x < 2) words[threadIdx.x] = reinterpret_cast<uint4*>(bytes)[threadIdx.x];
  if (threadIdx.x == 0) candidates[32] = better(candidates[1], candidates[2]);
  __syncthreads();
  if (threadIdx.x == 1) *best = candidates[32].bin;
}
"""

# Each body is a kernel of its own, launched as two blocks of 64 threads on `int data[128]`.
PLANTED = {
    "if (t == 0) data[0] += 1;": "race between blocks",
    "if (t == 0) { if (blockIdx.x) atomicAdd(data, 1); else data[1] = data[0]; }": "between blocks",
    "if (t == 0) { if (blockIdx.x) data[0] = 1; else ((char*)data)[3] = 1; }": "between blocks",
    "data[i] = data[i ^ 32] + 1;": "race between warps",
    "data[i] = __shfl_xor_sync(~0u, data[i ^ 1], 2);": "race between lanes",
    "int x = data[i & 64]; __syncwarp(); if (t == 0) data[i] = x + 1;": "race between warps",
    "data[i + 1] = 0;": "out of bounds of global",
    "data[i - 1] = 0;": "out of bounds of global",
    "__shared__ int a[2][32]; a[0][t] = 1; data[i] = a[0][t ^ data[i]];": "fixed-size array",
    "int local[4] = {}; local[t] = 1; data[i] = local[t & 3];": "fixed-size array",
    "__shared__ int a[64]; int* p = a; p[t + 1] = 1; data[i] = p[t + data[i] + 1];": "of shared",
    "extern __shared__ unsigned shared_words[]; shared_words[t] = 0;": "dynamic shared",
    "__shared__ int a[64]; if (blockIdx.x) a[t] = t; __syncwarp(); data[i] = a[t];": "uninitial",
    "if (t < 48) __syncthreads();": "only part of a warp",
    "if (t == 5) return; data[i] = __ballot_sync(~0u, t);": "only part of a warp",
    "if (t < 32) __syncthreads();\n else __syncthreads();": "different barriers",
    "data[i] = __shfl_sync(0xffff, t, 0);": "full warp masks",
    "if (i == 0) *(uint4*)(data + 2) = make_uint4(1, 2, 3, 4);": "misaligned",
    "data[i] = t / data[i];": "division by zero",
    "data[i] = 1u << t;": "shift",
    "data[i] = t * 1e30;": "conversion of a float",
}
PLANTED_SOURCE = "\n".join(
    f'extern "C" __global__ void planted_{index}(int* data) {{\n'
    f"const int t = threadIdx.x, i = blockIdx.x * 64 + t;\n{body}\n}}"
    for index, body in enumerate(PLANTED)
)


def check_histogram(module, shared_bytes=1024):
    codes = np.random.default_rng(0).integers(256, size=2000, dtype=np.uint8)
    counts = np.zeros(256, np.int64)
    module.kernel("histogram")((3,), (128,), (codes, codes.size, counts), shared_bytes)
    assert_array_equal(counts, np.bincount(codes, minlength=256))


def check_scan(module):
    values = np.random.default_rng(0).integers(-(2**50), 2**50, size=(3, 128))
    sums = np.empty_like(values)
    assert module.kernel("scan")((3,), (128,), (values, sums)) == 32
    assert_array_equal(sums, values.cumsum(axis=1))


@pytest.mark.parametrize("ucontext", [False, True])
def test_histogram_and_scan(ucontext):
    check_histogram(load(SOURCE, ucontext=ucontext))
    check_scan(load(SOURCE, ucontext=ucontext))


def test_launches_from_several_python_threads():
    module = load(SOURCE)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check_scan, [module] * 4))


def test_warp_operations_after_a_warp_returns():
    thread = np.arange(64)
    results = np.zeros((64, 7))
    load(SOURCE).kernel("warp_operations")((1,), (96,), (thread.astype(float), results))
    in_first_warp = thread < 32
    expected = [
        thread // 32 * 32 + 3,
        np.where(thread % 32 < 30, thread + 2, thread),
        thread ^ 5,
        np.where(in_first_warp, 32, 8),
        np.where(in_first_warp, 0, 9),
        in_first_warp,
        np.ones(64),
    ]
    assert_array_equal(results.T, expected)


def test_the_seed_decides_the_order_of_threads():
    def tickets(seed):
        taken, largest = np.empty(24 * 40, np.int32), np.array([-5000])
        arguments = (np.zeros(1, np.int32), taken, largest)
        load(SOURCE).kernel("take_tickets")((2, 3, 4), (40,), arguments, seed=seed)
        assert_array_equal(np.sort(taken), np.arange(taken.size))
        assert largest == taken.size - 1001
        return taken.tolist()

    assert tickets(0) == tickets(0) != tickets(1)


def test_structs_tables_and_accesses_of_mixed_width():
    words, best = np.zeros(32, np.uint8), np.zeros(1, np.int32)
    load(SOURCE).kernel("mixed_widths")((1,), (32,), (words, best))
    assert_array_equal(words, np.arange(32))
    assert best == 2


@pytest.mark.parametrize("step", [3, -3])
def test_a_view_is_bounded_by_its_own_extent(step):
    view = np.arange(200, dtype=np.float32)[50:146][::step]
    out = np.zeros(33)
    gather = load(SOURCE).kernel("gather")
    gather((1,), (32,), (view, step, -4.0, out))
    assert_array_equal(out[:32], np.floor(np.sqrt(4.0 * view)))
    with pytest.raises(KernelError, match="out of bounds of global"):
        gather((1,), (33,), (view, step, -4.0, out))


def test_aliased_arguments_race_only_where_threads_overlap():
    values = np.ones(257, np.int64)
    scan = load(SOURCE).kernel("scan")
    scan((2,), (128,), (values, values))
    with pytest.raises(KernelError, match="race between blocks"):
        scan((2,), (128,), (values[1:], values))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("index", "problem"), list(enumerate(PLANTED.values())))
def test_planted_bug(index, problem, seed):
    kernel = load(PLANTED_SOURCE).kernel(f"planted_{index}")
    with pytest.raises(KernelError, match=problem):
        kernel((2,), (64,), (np.zeros(128, np.int32),), seed=seed)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("__syncthreads();  // zeroed", "", "uninitialised|race"),
        ("__syncthreads();  // counted", "", "race"),
        ("__syncthreads();  // totalled", "", "uninitialised|race"),
        ("shared_words[bin] = 0", "", "uninitialised"),
        ("atomicAdd(&shared_words[codes[row]], 1u)", "shared_words[codes[row]]++", "race"),
        ("atomicAdd(&counts[bin], (u64)", "counts[bin] += (", "race between blocks"),
        ("sums[row] =", "((long long*)values)[row] =", "const argument"),
    ],
)
def test_mutation(old, new, problem):
    module = load(SOURCE.replace(old, new))
    with pytest.raises(KernelError, match=problem):  # noqa: PT012
        check_histogram(module)
        check_scan(module)


def test_errors_quote_the_line_and_leave_the_module_usable():
    with pytest.raises(KernelError, match=r"dynamic shared.*\n  line 9: for \(int bin"):
        check_histogram(load(SOURCE), shared_bytes=1020)
    check_histogram(load(SOURCE))


@pytest.mark.parametrize(
    ("index", "argument"),
    [
        (0, np.zeros(32)),
        (0, np.zeros(32, np.int32)),
        (0, 0),
        (1, 1.0),
        (1, np.int32(1)),
        (1, True),
        (1, np.ones(1, np.int64)),
        (2, 1),
        (2, np.float32(1)),
    ],
)
def test_mistyped_argument(index, argument):
    arguments = [np.zeros(32, np.float32), 1, 1.0, np.zeros(32)]
    arguments[index] = argument
    with pytest.raises(TypeError, match=f"argument {index} must be"):
        load(SOURCE).kernel("gather")((1,), (32,), arguments)


@pytest.mark.parametrize(("grid", "block"), [((0,), (32,)), ((1, 65536), (32,)), ((1,), (288,))])
def test_invalid_launch_shape(grid, block):
    with pytest.raises(KernelError, match="invalid"):
        load(SOURCE).kernel("histogram")(grid, block, (None, 0, None))


def test_mistakes_in_names_counts_and_source():
    with pytest.raises(LookupError, match="no kernel named block_scan"):
        load(SOURCE).kernel("block_scan")
    with pytest.raises(TypeError, match="takes 2 arguments"):
        load(SOURCE).kernel("scan")((1,), (32,), ())
    with pytest.raises(CompileError, match=r"kernels\.cu:1"):
        load('extern "C" __global__ void broken() { missing(); }')
