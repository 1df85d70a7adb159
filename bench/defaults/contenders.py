"""Each library at its defaults, with only what it needs to accept a frame.

None is imported until it is chosen.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from bench.contenders import Estimator
from bench.defaults.sources import Task

OURS = "gpuboost"
MAX_SKLEARN_LEVELS = 255


class Setup(NamedTuple):
    task: Task
    seed: int
    n_threads: int
    device: str = "cpu"  # ours alone: the peers stay on the CPU
    effort: int | None = None

    @property
    def kind(self) -> str:
        return "Regressor" if self.task == "regression" else "Classifier"


class Contender(NamedTuple):
    build: Callable[[pd.DataFrame, Setup], Estimator]
    prepare: Callable[[pd.DataFrame], pd.DataFrame] = lambda X: X  # off the clock


def _categories(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes("category"))


def _timestamps_as_days(X: pd.DataFrame) -> pd.DataFrame:
    epoch, day = pd.Timestamp(0), pd.Timedelta(days=1)
    return X.assign(**{name: (X[name] - epoch) / day for name in X.select_dtypes("datetime")})


def _blanks_as_a_level(X: pd.DataFrame) -> pd.DataFrame:
    filled = {
        name: X[name].cat.add_categories("(blank)").fillna("(blank)") for name in _categories(X)
    }
    return _timestamps_as_days(X).assign(**filled)


def _gpuboost(X: pd.DataFrame, setup: Setup) -> Estimator:
    import gpuboost

    effort: dict[str, Any] = {} if setup.effort is None else {"effort": setup.effort}
    return getattr(gpuboost, f"GPUBoost{setup.kind}")(
        random_state=setup.seed, n_jobs=setup.n_threads, device=setup.device, **effort
    )


def _catboost(X: pd.DataFrame, setup: Setup) -> Estimator:
    import catboost

    return getattr(catboost, f"CatBoost{setup.kind}")(
        cat_features=_categories(X),
        random_state=setup.seed,
        thread_count=setup.n_threads,
        silent=True,
        allow_writing_files=False,
    )


def _lightgbm(X: pd.DataFrame, setup: Setup) -> Estimator:
    import lightgbm

    return getattr(lightgbm, f"LGBM{setup.kind}")(
        random_state=setup.seed, n_jobs=setup.n_threads, verbose=-1
    )


def _xgboost(X: pd.DataFrame, setup: Setup) -> Estimator:
    import xgboost

    return getattr(xgboost, f"XGB{setup.kind}")(
        enable_categorical=True, random_state=setup.seed, n_jobs=setup.n_threads
    )


def _sklearn(X: pd.DataFrame, setup: Setup) -> Estimator:
    """Columns with more levels than it accepts go through its own target encoder."""
    from sklearn import compose, ensemble, model_selection, pipeline, preprocessing

    booster = getattr(ensemble, f"HistGradientBoosting{setup.kind}")(random_state=setup.seed)
    refused = [name for name in _categories(X) if X[name].nunique() > MAX_SKLEARN_LEVELS]
    if not refused:
        return booster
    regression = setup.task == "regression"
    folds = model_selection.KFold if regression else model_selection.StratifiedKFold
    encoder = preprocessing.TargetEncoder(
        target_type="continuous" if regression else setup.task,
        cv=folds(shuffle=True, random_state=setup.seed),
    )
    columns = compose.make_column_transformer((encoder, refused), remainder="passthrough")
    return pipeline.make_pipeline(columns.set_output(transform="pandas"), booster)


def _constant(X: pd.DataFrame, setup: Setup) -> Estimator:
    from sklearn import dummy

    return getattr(dummy, f"Dummy{setup.kind}")()


CONTENDERS = {
    OURS: Contender(_gpuboost),
    "catboost": Contender(_catboost, _blanks_as_a_level),
    "lightgbm": Contender(_lightgbm, _timestamps_as_days),
    "xgboost": Contender(_xgboost, _timestamps_as_days),
    "sklearn": Contender(_sklearn, _timestamps_as_days),
    "constant": Contender(_constant),
}
