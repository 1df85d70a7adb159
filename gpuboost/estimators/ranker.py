"""GradientBoostingRanker."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.ensemble.boosting import History
from gpuboost.ensemble.ranking import LambdaMart
from gpuboost.estimators import inputs, parameters
from gpuboost.estimators.boosted import GradientBoosting
from gpuboost.estimators.boosted_base import by_row
from gpuboost.estimators.boosted_fit import Monitor
from gpuboost.estimators.boosted_rows import Given, Rows
from gpuboost.estimators.boosted_start import init_rule
from gpuboost.estimators.callbacks import Callback
from gpuboost.estimators.notices import warn
from gpuboost.estimators.queries import draw_held_queries, has_grades, number_queries
from gpuboost.formulas.ranking import MAX_TRUNCATION
from gpuboost.model.forest import Forest


class GradientBoostingRanker(GradientBoosting):
    """Gradient-boosted trees that order the rows of each query: LambdaMART on NDCG.

    Its other parameters and attributes mean what they do in ``GradientBoostingRegressor``.

    Parameters
    ----------
    gain : "exponential" (default) or "linear"
        What a row of relevance ``y`` is worth: ``2**y - 1``, or ``y``.
    truncation : int, default=30
        Training improves this many top places of each query. Its time grows in proportion.
    ndcg_at : int or None, default=10
        How many top places ``score`` and the curves judge. None is all.
    max_depth : int or None, default=None
    max_leaf_nodes : int or None, default=31
    min_samples_leaf : int or float, default=20
    update : "newton" (default) or "gradient"
    validation_fraction : float, default=0.1
        The share of the queries that ``n_iter_no_change`` holds out if ``fit`` gets no ``X_val``.
    scoring : "loss", str, callable or None, default="loss"
        The loss is 1 - NDCG, and None is NDCG. A scorer that takes ``qid`` gets query numbers.

    Attributes
    ----------
    train_score_ : ndarray
        1 - NDCG after each round, on all the training rows.

    Examples
    --------
    >>> import gpuboost as gb
    >>> X, y, qid = [[1], [7], [3], [9]], [0, 0, 2, 1], ["tea", "jam", "tea", "jam"]
    >>> model = gb.GradientBoostingRanker(min_samples_leaf=1).fit(X, y, qid=qid)
    >>> model.score(X, y, qid=qid)
    1.0
    """

    # The base class reads these, and a ranker has no choice of them.
    loss, criterion, multi_strategy, sketch_size = "ndcg", "deprecated", "one_output_per_tree", None
    # It cannot work without them, so nobody should have to request them.
    __metadata_request__fit: ClassVar = {"qid": True}
    __metadata_request__score: ClassVar = {"qid": True}

    _loss_parameters = "gain", "truncation", "ndcg_at"
    _ranks = True
    _rules = GradientBoosting._rules | {
        "loss": parameters.one_of(loss),
        "gain": parameters.one_of("exponential", "linear"),
        "truncation": parameters.integer(1, MAX_TRUNCATION),
        "ndcg_at": parameters.either(parameters.integer(1), parameters.NONE),
        "update": parameters.one_of("newton", "gradient"),
        "init": init_rule("predict"),
    }

    def __init__(
        self,
        *,
        gain: str = "exponential",
        truncation: int = 30,
        ndcg_at: int | None = 10,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = 31,
        min_samples_leaf: float = 20,
        update: str = "newton",
        subsample: float = 1.0,
        min_samples_split: float = 2,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        ccp_alpha: float = 0.0,
        init: Any = None,
        random_state: parameters.Seed = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 1e-4,
        scoring: Any = "loss",
        l2_regularization: float = 0.0,
        l1_regularization: float = 0.0,
        min_hessian_leaf: float = 0.0,
        max_step: float | None = None,
        max_features_per_tree: float | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        device: str = "auto",
        categorical_features: parameters.Marks = None,
        unknown_categories: str = "missing",
    ) -> None:
        parameters.store(**locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        qid: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Self:
        """Fit to rows in any order. The other arguments are as in ``GradientBoostingRegressor``.

        Parameters
        ----------
        y, y_val : array (rows,)
            Each row's relevance, from 0 up.
        qid, qid_val : array (rows,)
            Each row's query, as a label of any kind.
        sample_weight, sample_weight_val : array (rows,) or None
            The weight of each row's query. Rows of weight 0 are ignored.
        """
        training = {"qid": qid, "offset": offset, "monitor": monitor, "callbacks": callbacks}
        held = {"X_val": X_val, "y_val": y_val, "qid_val": qid_val, "offset_val": offset_val}
        return self._fit_or_restore(
            X, y, sample_weight, sample_weight_val=sample_weight_val, **training, **held
        )

    def predict(self, X: Any, offset: Any = None) -> Array:
        """(rows,): scores, of which the highest in a query ranks first."""
        return self._predict(X, by_row, offset)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Array]:
        """``predict`` after each round."""
        return self._staged(X, by_row, offset)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG of the queries, by the present ``gain`` and ``ndcg_at``.

        As in scikit-learn, tied rows share their gains, and a query with no relevant row has 0.
        """
        raw = on_host(self.predict(X, offset))[None, :]
        arguments = {name: getattr(self, name) for name in self._loss_parameters}
        parameters.check_parameters(arguments, **self._rules)
        loss, given = self._make_loss(self.loss, **arguments), Given(X, on_host(y), qid=qid)
        with HostBackend() as host:
            y = inputs.finite_lines(host, self._target_columns(given, raw.shape[1]), "y")
            loss.check_targets(host, y, "y")
            weights, _ = inputs.check_weights(host, on_host(sample_weight), raw.shape[1])
            if weights is not None:
                y, raw, weights = (each[..., weights > 0] for each in (y, raw, weights))
            return loss.for_rows(host, y, weights).ndcg(raw)

    def apply(self, X: Any) -> Array:
        """(rows, rounds): each row's node in each tree."""
        return self._apply(X)[:, :, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags

    def _target_columns(self, given: Given, n_rows: int) -> list[Array]:
        relevance = inputs.check_column(given.y, f"y{given.suffix}", n_rows)
        return [relevance, number_queries(given.qid, f"qid{given.suffix}", n_rows)]

    def _trees_per_round(self, columns: list[Array]) -> int:
        return 2  # the pairs cost about as much as the tree

    def _learn_targets(self, backend: Backend, columns: list[Array], resumed: bool) -> Array:
        self.n_outputs_, y = 1, inputs.finite_lines(backend, columns, "y")
        if not has_grades(backend.to_host(y[0, :]), columns[1]).any():
            warn("No query has rows that differ in relevance, so there is no order to learn.")
        return y

    def _read_targets(self, backend: Backend, columns: list[Array]) -> Array:
        y = inputs.finite_lines(backend, columns, "y_val")
        if self.n_iter_no_change and not has_grades(backend.to_host(y[0, :]), columns[1]).any():
            raise ValueError("No query of qid_val has rows that differ in relevance, to stop by.")
        return y

    def _make_loss(self, name: Any, **arguments: Any) -> LambdaMart:
        ndcg_at = arguments["ndcg_at"] and int(arguments["ndcg_at"])
        return LambdaMart(arguments["gain"], int(arguments["truncation"]), ndcg_at)

    def _set_aside(self, backend: Backend, rows: Rows, seed: int) -> NDArray[np.bool_]:
        return draw_held_queries(backend.to_host(rows.y), self.validation_fraction, seed)

    def _scorer_arguments(self, y: NDArray[Any]) -> tuple[Any, dict[str, Any]]:
        return y[0], {"qid": y[1].astype(np.int64)} if _takes_qid(self.scoring) else {}

    def _init_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(y[0])

    def _adopt(self, forest: Forest, history: History, is_sampled: bool) -> None:
        super()._adopt(forest, history, False)  # rows out of a bag make up no queries to score


def _takes_qid(scoring: Any) -> bool:
    if scoring is None or isinstance(scoring, str):
        return scoring is None
    if hasattr(scoring, "get_metadata_routing"):
        is_routed = get_config()["enable_metadata_routing"]
        return bool(is_routed and get_routing_for_object(scoring).consumes("score", ["qid"]))
    named = inspect.signature(scoring).parameters.values()
    return any(each.name == "qid" or each.kind is each.VAR_KEYWORD for each in named)
