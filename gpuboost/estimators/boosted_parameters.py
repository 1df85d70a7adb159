"""The parameters that all boosters have: their rules, and their text for docstrings."""

from sklearn.metrics import get_scorer_names

from gpuboost.estimators import parameters
from gpuboost.estimators.boosted_trees import TREE_PARAMETERS, TREE_RULES
from gpuboost.estimators.features import TABLE_ATTRIBUTES, TABLE_PARAMETERS

OPEN_SHARE = parameters.Rule(
    "a number in (0, 1)", lambda value: parameters.SHARE.accepts(value) and value < 1
)
FUNCTION = parameters.Rule(
    "a function", lambda value: callable(value) and not isinstance(value, type)
)
_SCORER_NAME = parameters.Rule(
    "one of sklearn.metrics.get_scorer_names()",
    lambda value: isinstance(value, str) and value in get_scorer_names(),
)

SHARED_RULES = TREE_RULES | {
    "criterion": parameters.one_of("deprecated", "squared_error", "friedman_mse"),
    "validation_fraction": OPEN_SHARE,
    "n_iter_no_change": parameters.either(parameters.integer(1), parameters.NONE),
    "tol": parameters.NOT_NEGATIVE,
    "scoring": parameters.either(parameters.one_of("loss", None), _SCORER_NAME, FUNCTION),
    "max_bins": parameters.BINS_OR_NONE,
    "update": parameters.one_of("gradient", "newton", "line_search"),
    "multi_strategy": parameters.one_of("one_output_per_tree", "multi_output_tree"),
    "sketch_size": parameters.either(parameters.integer(1), parameters.NONE),
}

SHARED_PARAMETERS = f"""learning_rate : float, default=0.1
    Shrinks each tree's values.
n_estimators : int, default=100
    Rounds.
subsample : float, default=1.0
    Each row's chance of being used in a round.
criterion : "deprecated", "squared_error" or "friedman_mse", default="deprecated"
    Has no effect. As in scikit-learn, setting it gives a FutureWarning.
min_samples_split : int or float, default=2
    The fewest rows in a node that splits. A float is a fraction of the rows.
min_samples_leaf : int or float, default=1
    The fewest rows in a leaf. A float is a fraction of the rows.
min_weight_fraction_leaf : float, default=0.0
    The least share of a round's weight in a leaf.
min_impurity_decrease : float, default=0.0
    The least that a split must lower the gradient's variance, times its share of the weight.
min_impurity_split : float or None, default=None
    A node in which the gradient's variance is below this is a leaf.
ccp_alpha : float, default=0.0
    Prune each tree to the least variance plus this for each leaf.
max_depth : int or None, default=3
    The most splits from a root to a leaf.
init : None, "zero" or estimator, default=None
    Start from the best constant, from 0, or from the predictions of a fitted copy of this.
random_state : int, RandomState or None, default=None
    Seeds the draws of rows and features, rounding, and ties between features.
max_features : int, float, "sqrt", "log2", "auto" or None, default=None
    How many features each node chooses among. A float is a fraction; "auto" and None are all.
max_leaf_nodes : int or None, default=None
    Grow best-first, up to this many leaves. ``max_depth`` still applies.
verbose : int, default=0
    1 prints the loss ever less often; more prints it every round.
warm_start : bool, default=False
    Keep the rounds of the last fit, and add more.
n_iter_no_change : int or None, default=None
    Stop once this many rounds have bettered the best validation score by no more than ``tol``,
    and keep the rounds up to the best.
validation_fraction : float, default=0.1
    The share of the rows, or of each class, that ``n_iter_no_change`` holds out if ``fit``
    gets no ``X_val``.
tol : float, default=1e-4
    See ``n_iter_no_change``. It is a share of the first score, if that is below 1 in size.
scoring : "loss", str, callable or None, default="loss"
    What the validation rows are judged by: the loss, a scikit-learn scorer or its name, or
    with None the ``score`` method.
{TREE_PARAMETERS}
multi_strategy : "one_output_per_tree" (default) or "multi_output_tree"
    With several classes or outputs, whether a round adds a tree for each, or one tree whose
    leaves have a value for each.
sketch_size : int or None, default=None
    How many mixtures of the outputs a multi-output tree chooses its splits on. None is 8, and
    as many as there are outputs is no sketch.
max_bins : int or None, default=255
    The most bins for a column's values, from 2 to 255. NaN has a bin of its own.
    None splits exactly.
update : "gradient", "newton" or "line_search", default="gradient"
    Choose splits by least squares on the gradient, as scikit-learn does, or with hessians
    too, as XGBoost does. Either way each leaf takes a step of its own.
    "line_search" scales a tree of mean gradients by the one step of least loss.
{parameters.DEVICE_PARAMETERS}
{TABLE_PARAMETERS}

Attributes
----------
forest_ : Forest
    The trees, as NumPy arrays. Two compare equal if every bit does.
estimators_ : ndarray of DecisionTreeRegressor, (rounds, trees per round)
    Copies of the trees, before shrinking. They are made on first use.
init_ : estimator or "zero"
    What gives the first scores.
train_score_ : ndarray
    The loss after each round, on that round's rows. It covers rounds that were not kept.
validation_score_ : ndarray
    ``scoring`` on the validation rows after each round. It is empty if there are none.
oob_scores_, oob_improvement_, oob_score_
    With ``subsample < 1``: the loss on the rows that each kept round left out, its fall from
    the round before, and its last value.
device_ : str
    Where the fit ran: "cpu" or "cuda:N".
n_estimators_ : int
    The rounds that were kept.
n_outputs_, n_trees_per_iteration_, max_features_ : int
    The columns of ``y``, the trees of a round, and the features that a node chooses among.
{TABLE_ATTRIBUTES}
feature_importances_ : ndarray
    Each feature's share of the total gain."""
