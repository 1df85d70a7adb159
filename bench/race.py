"""One case, a table and a tree shape: the contenders take turns, then are compared."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import median

from bench import parity
from bench.contenders import OURS, is_ours
from bench.lanes import Lane
from bench.measure import Measurement
from bench.settings import Settings
from bench.tables import Table

# A peer is out of the running if it takes this many times as long as the fastest.
FAR_BEHIND = 1.25
LONG_SECONDS = 8.0  # so long a fit's time varies little


@dataclass
class Result:
    """How one lane did. The fields from ``fastest_peer`` on are set for gpuboost only."""

    contender: str
    data: str
    changes: str = ""  # its parameters beyond the shared ones
    repeats: list[Measurement] = field(default_factory=list)
    summary: Measurement | None = None
    error: str | None = None
    fastest_peer: str | None = None
    speedup: float | None = None
    loss_over_fastest_peer: float | None = None
    loss_over_xgboost: float | None = None
    loss_over_lightgbm: float | None = None
    parity: dict[str, bool] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.error is not None or not all(self.parity.values())


def race(
    lanes: Sequence[Lane], settings: Settings, n_repeats: int, *, spare_slow: bool = False
) -> list[Result]:
    """Interleave the repeats, so that a slow spell of the machine falls on everybody.

    With ``spare_slow``, long fits and peers far behind the fastest run only once.
    """
    results = [Result(lane.contender, lane.data) for lane in lanes]
    for repeat in range(n_repeats):
        for lane, result in zip(lanes, results, strict=True):
            if result.error is None and not (spare_slow and _is_slow(result, results)):
                with _recording_errors(result):
                    result.repeats.append(lane.measure(settings, warm_up=repeat == 0))
                    result.summary = _summarise(result.repeats)
    for result in results:
        if is_ours(result.contender):
            _compare(result, results)
    return results


def add_parity(results: Sequence[Result], table: Table, settings: Settings) -> None:
    """Check each of our contenders once."""
    for result in results:
        if result.contender in OURS and result.data == "host" and result.error is None:
            with _recording_errors(result):
                result.parity = parity.check(result.contender, table, settings)


@contextmanager
def _recording_errors(result: Result) -> Iterator[None]:
    """One contender's failure should not cost a long run everyone else's results."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"


def _summarise(repeats: Sequence[Measurement]) -> Measurement:
    """The best times and the median peak."""
    peaks = [each.peak_mib for each in repeats if each.peak_mib is not None]
    return replace(
        repeats[0],
        fit_seconds=min(each.fit_seconds for each in repeats),
        predict_seconds=min(each.predict_seconds for each in repeats),
        peak_mib=median(peaks) if peaks else None,
    )


def _peers(data: str, results: Sequence[Result]) -> dict[str, Measurement]:
    """Those whose data started in this place."""
    return {
        result.contender: result.summary
        for result in results
        if not is_ours(result.contender) and result.data == data and result.summary
    }


def _is_slow(own: Result, results: Sequence[Result]) -> bool:
    if own.summary is None:
        return False
    seconds = own.summary.fit_seconds
    is_behind = not is_ours(own.contender) and any(
        seconds > FAR_BEHIND * peer.fit_seconds for peer in _peers(own.data, results).values()
    )
    return is_behind or seconds > LONG_SECONDS


def _compare(ours: Result, results: Sequence[Result]) -> None:
    peers = _peers(ours.data, results)
    if ours.summary is None or not peers:
        return
    ours.fastest_peer = min(peers, key=lambda name: peers[name].fit_seconds)
    fastest = peers[ours.fastest_peer]
    ours.speedup = fastest.fit_seconds / ours.summary.fit_seconds
    ours.loss_over_fastest_peer = ours.summary.loss / fastest.loss
    if "xgboost" in peers:
        ours.loss_over_xgboost = ours.summary.loss / peers["xgboost"].loss
    if "lightgbm" in peers:
        ours.loss_over_lightgbm = ours.summary.loss / peers["lightgbm"].loss
