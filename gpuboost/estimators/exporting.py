"""The methods that hand a model to other runtimes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gpuboost.data.schema import Schema
from gpuboost.estimators import parameters
from gpuboost.formats import FormatError
from gpuboost.model.tree_sum import TreeSum

if TYPE_CHECKING:
    from gpuboost.formats.onnx_graph import Value

_RULES = {
    "by_column": parameters.either(parameters.BOOLEAN, parameters.NONE),
    "dtype": parameters.one_of("float64", "float32"),
}


class Exporting:
    _schema: Schema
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
            In which the graph takes columns of numbers.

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

    def _onnx_matrix(self, matrix: "Value") -> "Value":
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
