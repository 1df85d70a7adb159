"""The methods that show what any model of our trees has learnt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuboost.data.schema import Schema
from gpuboost.estimators import parameters
from gpuboost.explain.importances import KINDS, importances_of
from gpuboost.explain.node_table import NodeTable
from gpuboost.explain.outline import Outline
from gpuboost.explain.outputs import Outputs
from gpuboost.explain.wording import column_keys
from gpuboost.model.tree_sum import TreeSum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LIMIT = parameters.either(parameters.integer(1), parameters.NONE)
_RULES = {
    "kind": parameters.one_of(*KINDS),
    "normalize": parameters.BOOLEAN,
    "max_depth": parameters.either(parameters.integer(0), parameters.NONE),
    "max_levels": _LIMIT,
    "max_columns": _LIMIT,
    "digits": parameters.integer(1, 17),
}


class MatrixColumns(NamedTuple):
    """The columns that the trees split."""

    schema: Schema
    sources: Sequence[Sequence[int]]  # of each: the columns of the user's table that it comes from


class Explaining(ABC):
    _schema: Schema

    def importances(self, kind: str = "gain", *, normalize: bool = True) -> dict[str | int, float]:
        """Each column's share of the "gain", the "splits" or the "cover", by name or else position.

        Gain is the fall in weighted impurity or loss, and cover is the weight of the training rows
        that reach a split. In both, a tree counts by its share of the vote. ``normalize=False``
        gives the totals.

        Examples
        --------
        >>> import gpuboost as gb
        >>> tree = gb.DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 2, 6, 8])
        >>> tree.importances(), tree.importances("splits", normalize=False)
        ({0: 0.9, 1: 0.1}, {0: 1.0, 1: 2.0})
        """
        parameters.check_parameters({"kind": kind, "normalize": normalize}, **_RULES)
        trees, keys = self._own_trees(), column_keys(self._schema)
        totals = importances_of(trees, kind, self._matrix_columns().sources, len(keys), normalize)
        return dict(zip(keys, totals.tolist(), strict=True))

    def tree_text(
        self,
        tree: int = 0,
        *,
        node: int = 0,
        max_depth: int | None = None,
        max_levels: int | None = None,
        digits: int = 6,
    ) -> str:
        """One tree from ``node`` down: a line for each node, with the condition that leads there.

        ``max_levels`` cuts lists of levels short. Thresholds get at least ``digits`` digits.
        """
        parameters.check_parameters({"max_levels": max_levels, "digits": digits}, **_RULES)
        return self._outline(tree, node, max_depth, digits).text(max_levels)

    def trees_frame(self) -> Any:
        """A pandas frame with a row for each node of each tree, and exact thresholds."""
        from gpuboost.explain.frame import frame_of

        trees = self._own_trees()
        nodes = NodeTable(trees, 0, trees.n_trees)
        return frame_of(nodes, self._matrix_columns().schema, self._outputs_of(trees))

    def plot_tree(
        self,
        tree: int = 0,
        *,
        node: int = 0,
        max_depth: int | None = 3,
        max_levels: int | None = 8,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw what ``tree_text`` tells. The text is scaled to ``ax``, or else a figure to it."""
        from gpuboost.explain.plots.tree import plot_tree

        parameters.check_parameters({"max_levels": max_levels}, **_RULES)
        return plot_tree(self._outline(tree, node, max_depth), max_levels, ax)

    def plot_importances(
        self, kind: str = "gain", *, max_columns: int | None = 20, ax: Axes | None = None
    ) -> Axes:
        """Bars of ``importances``, for the ``max_columns`` largest."""
        from gpuboost.explain.plots.charts import plot_importances

        parameters.check_parameters({"max_columns": max_columns}, **_RULES)
        return plot_importances(self.importances(kind), kind, max_columns, ax)

    @abstractmethod
    def _own_trees(self) -> TreeSum: ...

    def _matrix_columns(self) -> MatrixColumns:
        """A model that derives columns from its user's overrides this."""
        return MatrixColumns(self._schema, [(at,) for at in range(self._schema.n_columns)])

    def _outputs_of(self, trees: TreeSum) -> Outputs:
        return Outputs.of(trees, getattr(self, "classes_", None))

    def _outline(self, tree: int, node: int, max_depth: int | None, digits: int = 6) -> Outline:
        parameters.check_parameters({"max_depth": max_depth}, **_RULES)
        trees = self._own_trees()
        schema, outputs = self._matrix_columns().schema, self._outputs_of(trees)
        return Outline(trees, schema, outputs, tree, node, max_depth, digits)
