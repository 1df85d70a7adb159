"""The methods that hand a model to other runtimes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from gpuboost.data.schema import Schema
from gpuboost.estimators import parameters
from gpuboost.estimators.explaining import MatrixColumns
from gpuboost.formats import FormatError
from gpuboost.model.tree_sum import TreeSum

if TYPE_CHECKING:
    from gpuboost.formats.onnx_graph import Value

_RULES = {
    "by_column": parameters.either(parameters.BOOLEAN, parameters.NONE),
    "by_position": parameters.BOOLEAN,
    "dtype": parameters.one_of("float64", "float32"),
}


class Exporting:
    _schema: Schema
    _ranks: ClassVar[bool] = False
    _matrix_columns: Callable[[], MatrixColumns]
    _own_trees: Callable[[], TreeSum]
    _tree_sum: Callable[[], TreeSum]
    _reading: Callable[[], tuple[parameters.Marks, str]]

    def to_onnx(self, *, by_column: bool | None = None, dtype: str = "float64") -> Any:
        """The model as an ``onnx.ModelProto``, with an output named after each prediction method.

        It computes in float64. NaN is missing, and so is any value that is no known level. What
        ONNX cannot express raises a ValueError that names it.

        Parameters
        ----------
        by_column : bool or None, default=None
            True gives each column an input (rows,) of its name, which takes text as strings, and
            dates and times as seconds. False gives one matrix "X". None is False only for a model
            that was fitted to an array of numbers.
        dtype : "float64" or "float32", default="float64"
            In which the graph takes columns of numbers, except those whose levels it would round.

        Examples
        --------
        >>> import gpuboost as gb
        >>> import onnxruntime
        >>> tree = gb.DecisionTreeRegressor().fit([["ash"], ["oak"]], [1, 5])
        >>> session = onnxruntime.InferenceSession(tree.to_onnx().SerializeToString())
        >>> session.run(["predict"], {"x0": ["oak", "ash"]})
        [array([5., 1.])]
        """
        from gpuboost.estimators.onnx_answers import onnx_model

        parameters.check_parameters({"by_column": by_column, "dtype": dtype}, **_RULES)
        with self._exporting_to("ONNX"):
            return onnx_model(self, by_column, dtype)

    def to_treelite(self, *, by_position: bool = False) -> Any:
        """The model as a ``treelite.Model`` of float64, which gives values or probabilities.

        Treelite reads one matrix, in which NaN is missing, dates and times are seconds, and a
        level is its position in ``categories_``. What Treelite cannot express raises a ValueError
        that names it.

        Parameters
        ----------
        by_position : bool, default=False
            Whether levels that are numbers go by position too. If not, they stand for themselves.

        Examples
        --------
        >>> import gpuboost as gb
        >>> import numpy as np
        >>> import treelite
        >>> tree = gb.DecisionTreeRegressor().fit([["ash"], ["oak"]], [1, 5])
        >>> treelite.gtil.predict(tree.to_treelite(), np.array([[1.0], [0.0]])).ravel()
        array([5., 1.])
        """
        from gpuboost.formats.treelite_writer import task_of, treelite_of

        parameters.check_parameters({"by_position": by_position}, **_RULES)
        with self._exporting_to("Treelite"):
            trees, classes = self._tree_sum(), getattr(self, "classes_", None)
            if self._matrix_columns().schema is not self._schema:
                raise FormatError(
                    "it cannot make the columns that these trees read from the user's"
                )
            task = task_of(trees, classes, self._ranks)
            return treelite_of(trees, self._schema, task, by_position, classes)

    def _onnx_matrix(self, matrix: Value) -> Value:
        """From the schema's columns to those that the trees read, both float64 [rows, columns].

        A model that derives columns from its user's overrides this.
        """
        return matrix

    @contextmanager
    def _exporting_to(self, target: str) -> Iterator[None]:
        self._own_trees()  # raises if there are none
        try:
            if self._schema.recoded and self._reading()[1] == "error":
                raise FormatError(
                    "it cannot raise at a new level, as unknown_categories='error' asks. "
                    "Set that to 'missing'"
                )
            yield
        except FormatError as error:
            name = type(self).__name__
            raise FormatError(f"{target} cannot express this {name}: {error}.") from error
