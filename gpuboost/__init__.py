"""Tree ensembles that give the same model, bit for bit, on CPU and CUDA."""

from gpuboost.backends.cuda.driver import GpuUnavailableError
from gpuboost.backends.cuda.memory import GpuMemoryError
from gpuboost.config import config_context
from gpuboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.estimators.automatic import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.estimators.bagging import BaggingClassifier, BaggingRegressor
from gpuboost.estimators.boosted_classifier import GradientBoostingClassifier
from gpuboost.estimators.boosted_regressor import GradientBoostingRegressor
from gpuboost.estimators.callbacks import Checkpoint, LogScores
from gpuboost.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuboost.estimators.importing import from_treelite
from gpuboost.estimators.ranker import GradientBoostingRanker
from gpuboost.estimators.trees import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from gpuboost.saving.models import load

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "Checkpoint",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GPUBoostClassifier",
    "GPUBoostRegressor",
    "GpuMemoryError",
    "GpuUnavailableError",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "LogScores",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "config_context",
    "from_treelite",
    "load",
]
