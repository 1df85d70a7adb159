"""Each library at the shared settings. None is imported until it is chosen.

A booster's ``changes`` are parameters of its own that replace or add to the shared ones. Its
``kind`` ends the name of its class, as "Ranker" does, where the target does not decide that.
"""

import json
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from bench.methods import cases
from bench.settings import L2, LEARNING_RATE, MAX_BINS, MIN_HESSIAN, Settings
from bench.tables import Array

Estimator = Any  # with scikit-learn's fit, and predict or predict_proba


def _kind(settings: Settings, kind: str | None) -> str:
    return kind or ("Classifier" if settings.n_classes else "Regressor")


def _gpuboost(settings: Settings, kind: str | None = None, **changes: Any) -> Estimator:
    import gpuboost

    shared = dict(
        n_estimators=settings.n_trees,
        learning_rate=LEARNING_RATE,
        max_depth=settings.shape.max_depth,
        max_leaf_nodes=settings.shape.max_leaves,
        l2_regularization=L2,
        max_bins=MAX_BINS,
        min_samples_leaf=1,
        n_jobs=settings.n_threads,
        device=settings.device,
        random_state=0,
    )
    return getattr(gpuboost, f"GradientBoosting{_kind(settings, kind)}")(**shared | changes)


def check_xgboost_device(booster: Any, device: str) -> None:
    """Where it finds no usable GPU, XGBoost only warns and runs on the CPU."""
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not used.startswith(device):
        raise RuntimeError(f"XGBoost was asked for {device} but ran on {used}")


class _XGBoost:
    """XGBoost's native interface, which spares it the label checks of its estimators.

    It bins host data on the CPU even when it trains on a GPU. With ``upload`` the data is first
    copied to the GPU, on the clock, so that it is binned there.
    """

    def __init__(self, settings: Settings, *, upload: bool = False, **changes: Any) -> None:
        import xgboost

        self.xgboost = xgboost
        self.settings = settings
        self.upload = upload
        self.changes = changes

    def fit(
        self,
        X: Array,
        y: Array,
        *,
        qid: Array = None,
        base_margin: Array = None,
        validation: tuple[Array, Array] | None = None,
        **options: Any,
    ) -> None:
        settings = self.settings
        rows = self.xgboost.QuantileDMatrix(
            self._place(X),
            self._place(y),
            qid=qid,
            base_margin=base_margin,
            max_bin=MAX_BINS,
            nthread=settings.n_threads,
            enable_categorical=True,
        )
        if validation is not None:
            held = self.xgboost.DMatrix(*map(self._place, validation), nthread=settings.n_threads)
            options |= {"evals": [(held, "validation")], "verbose_eval": False}
        parameters = self.parameters() | self.changes
        self.booster = self.xgboost.train(parameters, rows, settings.n_trees, **options)
        check_xgboost_device(self.booster, settings.device)

    def predict(self, X: Array) -> Array:
        n_kept = getattr(self.booster, "best_iteration", -1) + 1  # 0 is every round
        return self.booster.inplace_predict(self._place(X), iteration_range=(0, n_kept))

    predict_proba = predict

    def _place(self, array: Array) -> Array:
        if not self.upload:
            return array
        import cupy

        return cupy.asarray(array)

    def parameters(self) -> dict[str, Any]:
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


def _lightgbm(settings: Settings, kind: str | None = None, **changes: Any) -> Estimator:
    import lightgbm

    max_depth = settings.shape.max_depth or -1
    shared = dict(
        n_estimators=settings.n_trees,
        learning_rate=LEARNING_RATE,
        max_depth=max_depth,
        num_leaves=settings.shape.max_leaves or 2**max_depth,
        reg_lambda=L2,
        max_bin=MAX_BINS,
        min_child_samples=1,
        min_child_weight=MIN_HESSIAN,
        n_jobs=settings.n_threads,
        random_state=0,
        verbose=-1,
    )
    return getattr(lightgbm, f"LGBM{_kind(settings, kind)}")(**shared | changes)


def _catboost(settings: Settings, kind: str | None = None, **changes: Any) -> Estimator:
    """At a fixed depth CatBoost keeps its symmetric trees: its fastest, if less accurate."""
    import catboost

    shape = settings.shape
    growth: dict[str, Any] = {"grow_policy": "SymmetricTree", "depth": shape.max_depth}
    if shape.max_leaves:
        deepest = shape.max_leaves - 1
        growth = {"grow_policy": "Lossguide", "max_leaves": shape.max_leaves, "depth": deepest}
    shared = dict(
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
    return getattr(catboost, f"CatBoost{_kind(settings, kind)}")(**shared | changes)


def _sklearn(settings: Settings, **changes: Any) -> Estimator:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    # It has no parameter for threads. The limit outlives the fit, but the process is its own.
    threadpool_limits(settings.n_threads, user_api="openmp")
    kind = HistGradientBoostingClassifier if settings.n_classes else HistGradientBoostingRegressor
    shared = dict(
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
    return kind(**shared | changes)


CONTENDERS: dict[str, Callable[..., Estimator]] = {
    "gpuboost-newton": partial(_gpuboost, update="newton"),
    "gpuboost-gradient": partial(_gpuboost, update="gradient"),
    "gpuboost-vector": partial(_gpuboost, update="newton", multi_strategy="multi_output_tree"),
    "xgboost": _XGBoost,
    "xgboost-vector": partial(_XGBoost, multi_strategy="multi_output_tree"),
    "xgboost-upload": partial(_XGBoost, upload=True),
    "lightgbm": _lightgbm,
    "lightgbm-quantized": partial(_lightgbm, use_quantized_grad=True),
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


def library_of(contender: str) -> str:
    return contender.partition("-")[0]


def after_each_round(contender: str, call: Callable[[], None]) -> list[Any]:
    """The ``callbacks`` of its ``fit`` that make this call, and never stop it."""
    library = library_of(contender)
    if library == "xgboost":
        from xgboost.callback import TrainingCallback

        methods = {"after_iteration": lambda *state: bool(call())}
        return [type("Caller", (TrainingCallback,), methods)()]
    if library == "catboost":  # which goes on while it gets True
        return [SimpleNamespace(after_iteration=lambda state: not call())]
    return [lambda state: call()]


def predict(model: Estimator, X: Array, settings: Settings) -> Array:
    """Predicted values or probabilities, left on whichever device the model put them."""
    method = model.predict_proba if settings.n_classes else model.predict
    if type(model).__module__.startswith("catboost"):  # the one that forgets its thread count
        return method(X, thread_count=settings.n_threads)
    return method(X)
