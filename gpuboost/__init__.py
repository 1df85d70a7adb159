"""Tree ensembles that give the same model, bit for bit, on CPU and CUDA."""

from gpuboost.backends.cuda.driver import GpuUnavailableError
from gpuboost.config import config_context
from gpuboost.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)

__version__ = "0.1.0"
__all__ = [
    "GpuUnavailableError",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "config_context",
]
