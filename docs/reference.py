"""Writes docs/api.md from the docstrings: ``python -m docs.reference``, from the root."""

import annotationlib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

import gpuboost as gb

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`python -m docs.reference` writes this page from the docstrings, which `help()` shows with their \
examples. Every name is imported from `gpuboost`."""
# The classes of a family share most of their text, which the page gives once.
FAMILIES = {
    "GPUBoost": "GPUBoost.*",
    "Gradient boosting": "GradientBoosting(Classifier|Regressor)",
    "Ranking": ".*Ranker",
    "Trees": "(Decision|Extra)Tree(Classifier|Regressor)",
    "Forests": "(RandomForest|ExtraTrees).*",
    "Bagging": "Bagging.*",
    "AdaBoost": "AdaBoost.*",
}
# scikit-learn's protocol, and what only our ensembles call.
PLUMBING = re.compile(r"_.*|[gs]et_params|get_metadata_routing|set_\w+_request|member")


def sections(docstring: str) -> dict[str, str]:
    """A NumPy-style docstring by heading. What comes before the first is the "Summary"."""
    parts = ["Summary", *re.split(r"^(\w+)\n-+\n", docstring, flags=re.MULTILINE)]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section: str) -> Iterator[tuple[str, str, str]]:
    """The names, type and meaning of each parameter or attribute."""
    for head, body in re.findall(r"^(\S.*)((?:\n +.*)*)", section, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield names, kind, prose(body)


def class_entries(kind: type, heading: str) -> list[tuple[str, str, str]]:
    """A class with no such section, which only changes defaults, has its parent's."""
    found = (sections(each.__doc__ or "").get(heading) for each in kind.__mro__)
    return list(entries(next(filter(None, found))))


def prose(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


def signature(name: str, function: Any) -> str:
    own = inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters
    bare = [each.replace(annotation=each.empty) for each in own.values() if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def methods(kind: type) -> Iterator[tuple[str, str]]:
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not PLUMBING.fullmatch(name):
            parts = sections(inspect.getdoc(method) or "")
            if method.__module__.startswith("sklearn."):
                parts = {"Summary": "As in scikit-learn."}
            arguments = [
                f"<br>`{names}`: {text}" for names, _, text in entries(parts.get("Parameters", ""))
            ]
            yield signature(name, method), prose(parts["Summary"]) + "".join(arguments)


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    """The first cell of each row is code."""
    body = [[f"`{first}`", *rest] for first, *rest in rows]
    lines = [header, ["---"] * len(header), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def merged(kinds: list[type], rows_of: Callable[[type], Iterable[Any]]) -> Iterator[list[str]]:
    """Each row once, by name. One that only some classes have says which."""
    owners = defaultdict(list)
    for kind in kinds:
        for row in rows_of(kind):
            owners[row].append(kind)
    for (*cells, text), own in sorted(owners.items(), key=lambda item: item[0][0]):
        task = "Classifier" if own[0].__name__.endswith("Classifier") else "Regressor"
        yield [*cells, text if own == kinds else f"*{task}:* {text}".strip()]


def heading_and_call(name: str) -> Iterator[str]:
    public = getattr(gb, name)
    yield f"### {name}"
    if not (inspect.isclass(public) and issubclass(public, Exception)):
        call = textwrap.fill(signature(name, public), 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield prose(sections(public.__doc__)["Summary"])


def family(title: str, kinds: list[type], common: set[tuple[str, str]]) -> Iterator[str]:
    yield f"## {title}"
    for kind in kinds:
        yield from heading_and_call(kind.__name__)
    yield f"### {title}: parameters, attributes and methods"
    for heading in ("Parameters", "Attributes"):
        rows = merged(kinds, lambda kind, heading=heading: class_entries(kind, heading))
        yield table([heading.removesuffix("s"), "Type", "Meaning"], rows)
    rows = merged(kinds, lambda kind: [row for row in methods(kind) if row not in common])
    yield table(["Method", "Meaning"], rows)


def other(name: str) -> Iterator[str]:
    yield from heading_and_call(name)
    parts = sections(getattr(gb, name).__doc__)
    if "Parameters" in parts:
        yield table(["Parameter", "Type", "Meaning"], entries(parts["Parameters"]))
    for error, _, cause in entries(parts.get("Raises", "")):
        yield f"Raises `{error}`. {cause}"


def estimators() -> list[type]:
    classes = filter(inspect.isclass, (getattr(gb, name) for name in gb.__all__))
    return [kind for kind in classes if issubclass(kind, BaseEstimator)]


def page() -> str:
    common = set.intersection(*(set(methods(kind)) for kind in estimators()))
    titles = ["Every estimator", *FAMILIES, "Other names"]
    links = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    blocks = [INTRODUCTION, f"{links}.", "## Every estimator"]
    blocks.append(table(["Method", "Meaning"], sorted(common)))
    others = list(gb.__all__)
    for title, pattern in FAMILIES.items():
        kinds = [kind for kind in estimators() if re.fullmatch(pattern, kind.__name__)]
        blocks += family(title, kinds, common)
        others = [name for name in others if getattr(gb, name) not in kinds]
    blocks.append("## Other names")
    for name in others:
        blocks += other(name)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
