from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuboost as gb
from gpuboost.config import kernel_setting
from gpuboost.estimators import parameters

from ..support import HANG_SECONDS, assert_same_bits, fit, make_table
from ..targets import on


@on("numpy", "cpu-1", "cpu-3", "gpu-kernels")
def test_concurrent_calls_do_not_disturb_each_other(target):
    tables = [make_table(n_rows, 6, 3) for n_rows in (300, 25_000, 4000, 21_000)]
    shared = fit(*tables[0], device=target.device)

    def work(table):
        with gb.config_context(kernels=target.kernels):
            model = fit(*table, n_estimators=4, device=target.device)
            return model.forest_, shared.predict_proba(table[0])

    with ThreadPoolExecutor(len(tables)) as pool:
        results = list(pool.map(work, tables, timeout=HANG_SECONDS))
    for table, (forest, probabilities) in zip(tables, results, strict=True):
        expected_forest, expected_probabilities = work(table)
        assert forest == expected_forest
        assert_same_bits(probabilities, expected_probabilities)


def test_the_kernel_setting_belongs_to_one_thread_and_one_block():
    with gb.config_context(kernels=True), ThreadPoolExecutor(1) as pool:
        pool.submit(kernel_setting.set, "auto").result()
        assert kernel_setting.get() is True
    assert kernel_setting.get() is False


@pytest.mark.parametrize(
    ("n_jobs", "n_threads"), [(None, 8), (-1, 8), (-2, 7), (-99, 1), (3, 3), (99, 8)]
)
def test_n_jobs_counts_as_in_joblib(monkeypatch, n_jobs, n_threads):
    monkeypatch.setattr(parameters, "cpu_count", lambda: 8)
    assert parameters.resolve_threads(n_jobs) == n_threads
