"""The columns of the report."""

from collections.abc import Sequence

from bench.contenders import is_ours
from bench.methods.cases import PEER
from bench.race import Result
from bench.report import Layout


def _figures(result: Result, results: Sequence[Result]) -> list[str]:
    if (own := result.summary) is None:
        return ["failed"]
    cells = [
        f"{own.fit_seconds:.4f}",
        f"{own.predict_seconds * 1000:.2f}",
        f"{own.loss:.5f}",
        "" if own.accuracy is None else f"{own.accuracy:.4f}",
        f"{own.model_bytes:,}",
    ]
    summaries = {each.contender: each.summary for each in results}
    if is_ours(result.contender) and (peer := summaries.get(PEER)):
        intelex = summaries.get("intelex")
        cells += [
            f"{peer.fit_seconds / own.fit_seconds:.2f}x",
            f"{peer.predict_seconds / own.predict_seconds:.2f}x",
            f"{own.model_bytes / peer.model_bytes:.0%}",
            f"{intelex.fit_seconds / own.fit_seconds:.2f}x" if intelex else "",
        ]
    return cells


METHODS = Layout(
    "case",
    (
        *("fit s", "predict ms", "loss", "accuracy", "pickled bytes"),
        *("fit speed-up", "predict speed-up", "bytes vs scikit-learn", "fit speed-up over intelex"),
    ),
    _figures,
)
