"""scikit-learn's metadata routing, from a bagging ensemble to its members."""

from typing import Any

from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils import metadata_routing
from sklearn.utils.validation import has_fit_parameter

# The methods of a member that can serve each method of a classifier, the best first.
_SERVED_BY = {
    "fit": ("fit",),
    "decision_function": ("decision_function",),
    "predict": ("predict_proba", "predict"),
    "predict_proba": ("predict_proba", "predict"),
    "predict_log_proba": ("predict_log_proba", "predict_proba", "predict"),
}


def serving(member: Any, caller: str) -> str:
    *preferred, last = _SERVED_BY[caller]
    return next((name for name in preferred if hasattr(member, name)), last)


def router(ensemble: Any, member: Any) -> Any:
    mapping = metadata_routing.MethodMapping()
    for caller in _SERVED_BY if is_classifier(ensemble) else ("fit", "predict"):
        mapping.add(caller=caller, callee=_callee(ensemble, member, caller))
    routes = metadata_routing.MetadataRouter(owner=ensemble)
    return routes.add(estimator=member, method_mapping=mapping)


def routed(ensemble: Any, caller: str, params: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments for the members' method that serves ``caller``."""
    if not params:
        return {}
    if not get_config()["enable_metadata_routing"]:
        raise ValueError(
            f"{type(ensemble).__name__}.{caller} got {sorted(params)}, which is only supported if "
            "enable_metadata_routing=True is set with sklearn.set_config."
        )
    by_method = metadata_routing.process_routing(ensemble, caller, **params).estimator
    return dict(by_method[_callee(ensemble, ensemble._given_estimator(), caller)])


def takes_weights(member: Any) -> bool:
    if not get_config()["enable_metadata_routing"]:
        return bool(has_fit_parameter(member, "sample_weight"))
    return bool(metadata_routing.get_routing_for_object(member).consumes("fit", ["sample_weight"]))


def _callee(ensemble: Any, member: Any, caller: str) -> str:
    return serving(member, caller) if is_classifier(ensemble) else caller
