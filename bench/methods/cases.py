"""The methods, and each library's estimator for them. None is imported until it is chosen."""

from importlib import import_module
from typing import Any, NamedTuple

from bench.settings import MAX_BINS, Settings
from bench.tables import Array

PEER = "scikit-learn"


class Case(NamedTuple):
    stem: str  # of the class's name
    module: str  # scikit-learn's
    n_trees: int  # the class's default
    contenders: tuple[str, ...] = ("gpuboost", PEER)


CASES = {
    "cart": Case("DecisionTree", "tree", 1),
    "forest": Case(
        "RandomForest", "ensemble", 100, ("gpuboost", "gpuboost-binned", PEER, "intelex")
    ),
    "extra-trees": Case("ExtraTrees", "ensemble", 100),
    "adaboost": Case("AdaBoost", "ensemble", 50),
    "boosting": Case("GradientBoosting", "ensemble", 100),
}


def build(settings: Settings, *, library: str, **parameters: Any) -> Any:
    """With as many threads as it can use, and otherwise at its defaults."""
    case = CASES[settings.method]
    module = import_module(library if library == "gpuboost" else f"{library}.{case.module}")
    model = getattr(module, case.stem + ("Classifier" if settings.n_classes else "Regressor"))()
    shared = {
        "n_estimators": settings.n_trees,
        "n_jobs": settings.n_threads,
        "device": settings.device,
        "random_state": 0,
    }
    offered = model.get_params(deep=False)
    return model.set_params(**{key: shared[key] for key in shared if key in offered}, **parameters)


class Intelex:
    """scikit-learn-intelex's own class, which patches nothing."""

    def __init__(self, settings: Settings) -> None:
        self.model = build(settings, library="sklearnex", max_bins=MAX_BINS)

    def fit(self, X: Array, y: Array) -> None:
        if not hasattr(self.model.fit(X, y), "_onedal_estimator"):
            raise RuntimeError("scikit-learn-intelex passed this table on to scikit-learn")

    def predict(self, X: Array) -> Array:
        return self.model.predict(X)

    def predict_proba(self, X: Array) -> Array:
        return self.model.predict_proba(X)
