"""The settings that every contender shares."""

from dataclasses import dataclass

LEARNING_RATE = 0.1
MAX_BINS = 255
L2 = 1.0
MIN_HESSIAN = 1e-3  # LightGBM's default, and fixed at this in scikit-learn


@dataclass(frozen=True)
class Shape:
    """What limits a tree. With ``max_leaves`` it grows best leaf first."""

    max_depth: int | None = None
    max_leaves: int | None = None


SHAPES = {
    "depth6": Shape(max_depth=6),
    "depth8": Shape(max_depth=8),
    "leaves31": Shape(max_leaves=31),
}


@dataclass(frozen=True)
class Settings:
    """The settings that vary from one fit to another."""

    shape: Shape
    n_classes: int  # 0 for regression
    n_trees: int
    n_threads: int
    device: str
    method: str = ""  # for bench.methods, the case
    feature: str = ""  # for bench.features, the case
