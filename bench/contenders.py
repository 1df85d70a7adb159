"""Each library at the shared settings. None is imported until it is chosen."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from bench.methods import cases
from bench.settings import L2, LEARNING_RATE, MAX_BINS, MIN_HESSIAN, Settings
from bench.tables import Array

Estimator = Any  # with scikit-learn's fit, and predict or predict_proba


def _gpuboost(settings: Settings, *, update: str) -> Estimator:
    from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor

    return (GradientBoostingClassifier if settings.n_classes else GradientBoostingRegressor)(
        n_estimators=settings.n_trees,
        learning_rate=LEARNING_RATE,
        max_depth=settings.shape.max_depth,
        max_leaf_nodes=settings.shape.max_leaves,
        l2_regularization=L2,
        max_bins=MAX_BINS,
        min_samples_leaf=1,
        update=update,
        n_jobs=settings.n_threads,
        device=settings.device,
        random_state=0,
    )


class _XGBoost:
    """XGBoost's native interface, which spares it the label checks of its estimators.

    It bins host data on the CPU even when it trains on a GPU. With ``upload`` the data is first
    copied to the GPU, on the clock, so that it is binned there.
    """

    def __init__(self, settings: Settings, *, upload: bool = False) -> None:
        import xgboost

        self.xgboost = xgboost
        self.settings = settings
        self.upload = upload

    def fit(self, X: Array, y: Array, **options: Any) -> None:
        settings = self.settings
        rows = self.xgboost.QuantileDMatrix(
            self._place(X),
            self._place(y),
            max_bin=MAX_BINS,
            nthread=settings.n_threads,
            enable_categorical=True,
        )
        self.booster = self.xgboost.train(self._parameters(), rows, settings.n_trees, **options)
        # Where it finds no usable GPU, XGBoost only warns and trains on the CPU.
        used = json.loads(self.booster.save_config())["learner"]["generic_param"]["device"]
        if not used.startswith(settings.device):
            raise RuntimeError(f"XGBoost was asked for {settings.device} but ran on {used}")

    def predict(self, X: Array) -> Array:
        return self.booster.inplace_predict(self._place(X))

    predict_proba = predict

    def _place(self, array: Array) -> Array:
        if not self.upload:
            return array
        import cupy

        return cupy.asarray(array)

    def _parameters(self) -> dict[str, Any]:
        settings, shape = self.settings, self.settings.shape
        objectives = {0: "reg:squarederror", 2: "binary:logistic"}
        return {
            "objective": objectives.get(settings.n_classes, "multi:softprob"),
            "num_class": settings.n_classes if settings.n_classes > 2 else 0,
            "tree_method": "hist",
            "learning_rate": LEARNING_RATE,
            "grow_policy": "lossguide" if shape.max_leaves else "depthwise",
            "max_depth": shape.max_depth or 0,
            "max_leaves": shape.max_leaves or 0,
            "reg_lambda": L2,
            "max_bin": MAX_BINS,
            "min_child_weight": MIN_HESSIAN,
            "nthread": settings.n_threads,
            "device": settings.device,
        }


def _lightgbm(settings: Settings, *, quantized: bool) -> Estimator:
    from lightgbm import LGBMClassifier, LGBMRegressor

    max_depth = settings.shape.max_depth or -1
    return (LGBMClassifier if settings.n_classes else LGBMRegressor)(
        n_estimators=settings.n_trees,
        learning_rate=LEARNING_RATE,
        max_depth=max_depth,
        num_leaves=settings.shape.max_leaves or 2**max_depth,
        reg_lambda=L2,
        max_bin=MAX_BINS,
        min_child_samples=1,
        min_child_weight=MIN_HESSIAN,
        use_quantized_grad=quantized,
        n_jobs=settings.n_threads,
        random_state=0,
        verbose=-1,
    )


def _catboost(settings: Settings) -> Estimator:
    """At a fixed depth CatBoost keeps its symmetric trees: its fastest, if less accurate."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    shape = settings.shape
    growth: dict[str, Any] = {"grow_policy": "SymmetricTree", "depth": shape.max_depth}
    if shape.max_leaves:
        deepest = shape.max_leaves - 1
        growth = {"grow_policy": "Lossguide", "max_leaves": shape.max_leaves, "depth": deepest}
    return (CatBoostClassifier if settings.n_classes else CatBoostRegressor)(
        **growth,
        iterations=settings.n_trees,
        learning_rate=LEARNING_RATE,
        l2_leaf_reg=L2,
        border_count=MAX_BINS - 1,
        score_function="L2",  # the others' gain; as fast as its default
        boosting_type="Plain",
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_iterations=1,
        leaf_estimation_backtracking="No",
        boost_from_average=settings.n_classes <= 2,  # not offered for multiclass
        metric_period=settings.n_trees,  # or it scores the training rows after every tree
        thread_count=settings.n_threads,
        random_seed=0,
        logging_level="Silent",
        allow_writing_files=False,
    )


def _sklearn(settings: Settings) -> Estimator:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    # It has no parameter for threads. The limit outlives the fit, but the process is its own.
    threadpool_limits(settings.n_threads, user_api="openmp")
    kind = HistGradientBoostingClassifier if settings.n_classes else HistGradientBoostingRegressor
    return kind(
        max_iter=settings.n_trees,
        learning_rate=LEARNING_RATE,
        max_depth=settings.shape.max_depth,
        max_leaf_nodes=settings.shape.max_leaves,
        l2_regularization=L2,
        max_bins=MAX_BINS,
        min_samples_leaf=1,
        early_stopping=False,
        random_state=0,
    )


CONTENDERS: dict[str, Callable[[Settings], Estimator]] = {
    "gpuboost-newton": partial(_gpuboost, update="newton"),
    "gpuboost-gradient": partial(_gpuboost, update="gradient"),
    "xgboost": _XGBoost,
    "xgboost-upload": partial(_XGBoost, upload=True),
    "lightgbm": partial(_lightgbm, quantized=False),
    "lightgbm-quantized": partial(_lightgbm, quantized=True),
    "catboost": _catboost,
    "sklearn": _sklearn,
    "gpuboost": partial(cases.build, library="gpuboost"),
    "gpuboost-binned": partial(cases.build, library="gpuboost", max_bins=MAX_BINS),
    cases.PEER: partial(cases.build, library="sklearn"),
    "intelex": cases.Intelex,
}
OURS = ("gpuboost-newton", "gpuboost-gradient")
BY_DEVICE = {
    "cpu": [*OURS, "xgboost", "lightgbm", "lightgbm-quantized", "catboost", "sklearn"],
    "cuda": [*OURS, "xgboost", "xgboost-upload"],
}


def is_ours(contender: str) -> bool:
    return contender.startswith("gpuboost")


def predict(model: Estimator, X: Array, settings: Settings) -> Array:
    """Predicted values or probabilities, left on whichever device the model put them."""
    method = model.predict_proba if settings.n_classes else model.predict
    if type(model).__module__.startswith("catboost"):  # the one that forgets its thread count
        return method(X, thread_count=settings.n_threads)
    return method(X)
