"""The benchmark of defaults: its sets, frames and arithmetic. No data package or peer is needed."""

import json
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from bench.defaults import __main__ as runner
from bench.defaults import summary, tables
from bench.defaults.measure import Fit
from bench.defaults.sources import Source
from bench.defaults.tables import SETS, SOURCES, load, split

# Losses on each of two splits. Every fit takes as many seconds as its loss.
LOSSES = {
    "small": {"gpuboost": (1, 1), "catboost": (3, 5), "constant": (4, 4)},
    "large": {"gpuboost": (30, 50), "catboost": (20, 20), "constant": (80, 80)},
}
FITS = [
    Fit(table, 1000, 5, contender, seed, loss, loss)
    for table, contenders in LOSSES.items()
    for contender, losses in contenders.items()
    for seed, loss in enumerate(losses)
]


def test_every_table_is_in_one_set_and_has_its_own_source():
    assert sorted(name for names in SETS.values() for name in names) == sorted(SOURCES)
    assert len({source.item for source in SOURCES.values()}) == len(SOURCES) == 46


def test_tuning_and_held_out_tables_share_each_task_evenly():
    tuning, held_out = (
        Counter(SOURCES[name].task for name in SETS[each]) for each in ("tuning", "held_out")
    )
    assert tuning == {"binary": 7, "multiclass": 3, "regression": 6}
    assert held_out == {"binary": 6, "multiclass": 3, "regression": 7}


def test_a_table_is_typed_and_loses_its_leaks_and_unlabelled_rows(monkeypatch):
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "shop": [7, 8, 9],
            "town": ["a", "b", None],
            "size": [1, 2, 3],
            "sold": ["2020-01-01T06:00:00Z"] * 3,
            "paid": ["yes", None, "no"],
        }
    )
    source = Source(lambda: frame, "paid", "binary", "", "id", "shop", "sold")
    monkeypatch.setitem(tables.SOURCES, "toy", source)
    X, y, _ = load("toy")
    assert list(X) == ["shop", "town", "size", "sold"]
    assert list(X.select_dtypes("category")) == ["shop", "town"]
    assert X["town"].isna().tolist() == [False, True]
    assert X["sold"].tolist() == [pd.Timestamp(2020, 1, 1, 6)] * 2
    assert y.tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_split_holds_out_a_quarter_of_each_class(seed):
    y = np.repeat([0, 1, 2], [80, 16, 4])
    X_train, X_test, _, y_test = split(pd.DataFrame({"row": range(100)}), y, "multiclass", seed)
    assert np.bincount(y_test).tolist() == [20, 4, 1]
    assert sorted([*X_train["row"], *X_test["row"]]) == list(range(100))


def test_the_summary_compares_mean_losses():
    rows = summary.summarise(FITS, "catboost")
    expected = {"ratio": (1 / 4 * 2) ** 0.5, "n_won": 1, "n_best": 1, "worst": 2, "seconds": 41}
    assert rows.loc["gpuboost"].to_dict() == pytest.approx(expected)
    # A tie is no win.
    expected = {"ratio": 2, "n_won": 0, "n_best": 0, "worst": 4, "seconds": 84}
    assert rows.loc["constant"].to_dict() == pytest.approx(expected)


def test_a_set_is_printed_as_markdown(capsys):
    summary.print_set("tuning", FITS)
    lines = capsys.readouterr().out.splitlines()
    assert "| large | 1,000 x 5 | 20 | 2.000 | 4.000 | 40.00 | 20.00 |" in lines
    assert "| gpuboost | 0.7071 | 1 of 2 | 1 | 2.000 | 41.0 |" in lines


def test_a_run_records_its_fits_and_can_reuse_them(monkeypatch, tmp_path):
    path = tmp_path / "fits.json"

    def run(*arguments):
        chosen = "--tables", "breast_cancer", "--contenders", "constant", "--json", str(path)
        monkeypatch.setattr(sys, "argv", ["", *chosen, *arguments])
        runner.main()
        return json.loads(path.read_text())["fits"]

    (first,) = run("--splits", "1", "--threads", "1")
    # Of the 569 tumours 212 are malignant: 159 of the 426 to train on, and 53 of the other 143.
    assert first["loss"] == pytest.approx(-(53 * np.log(159 / 426) + 90 * np.log(267 / 426)) / 143)
    reused, fresh = run("--splits", "2", "--threads", "1", "--reuse", str(path))
    assert (reused, fresh["seed"]) == (first, 1)
    with pytest.raises(SystemExit, match="timed with --threads 1"):
        run("--threads", "2", "--reuse", str(path))
