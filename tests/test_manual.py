"""The README, docs/ and the docstrings: examples run, links hold, and nothing is out of date."""

import doctest
import importlib
import inspect
import json
import pkgutil
import re
from contextlib import ExitStack

import matplotlib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from matplotlib import pyplot
from PIL import Image

import gpuboost as gb
from docs import reference
from docs.pictures import speedups

from .cluster.conftest import LOOPBACK
from .support import ROOT
from .targets import emulated_gpu

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The fixture that stands for what a page asks of its reader.
NEEDS = {"dask.md": "small_cluster", "gpu.md": "a_gpu", "explaining.md": "no_screen"}


def examples(path):
    return [fence for fence in FENCE.finditer(PAGES[path]) if fence[1] in ("python", "pycon")]


@pytest.fixture
def a_gpu():
    with emulated_gpu():
        yield


@pytest.fixture
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def small_cluster(monkeypatch, tmp_path):
    """The page's files, and a current client. Each cluster is one worker, on loopback."""
    hours = np.arange(200) % 24
    for folder, label in {"flights": "late", "clicks": "clicked"}.items():
        (tmp_path / folder).mkdir()
        pd.DataFrame({"hour": hours, label: hours > 15}).to_parquet(tmp_path / folder / "0.parquet")
    with ExitStack() as stack:

        def start(**options):
            options |= LOOPBACK | {"n_workers": 1, "processes": False}
            return stack.enter_context(LocalCluster(**options))

        stack.enter_context(Client(start()))
        monkeypatch.setattr("distributed.LocalCluster", start)
        yield


@pytest.mark.parametrize("path", list(filter(examples, PAGES)), ids=lambda path: path.name)
def test_a_pages_examples_run_in_order(path, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if path.name in NEEDS:
        request.getfixturevalue(NEEDS[path.name])
    names, runner = {"__name__": "__main__"}, doctest.DocTestRunner(verbose=False)
    for fence in examples(path):
        line = PAGES[path].count("\n", 0, fence.start(2))
        if fence[1] == "python":
            exec(compile("\n" * line + fence[2], path, "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(fence[2], names, path.name, str(path), line)
            assert runner.run(test, clear_globs=False).attempted > 0
            names = test.globs
    if isinstance(names.get("client"), Client):
        names["client"].close()
    assert runner.failures == 0


def test_no_example_escapes_under_another_language():
    for path, text in PAGES.items():
        for language, code in FENCE.findall(text):
            is_python = re.search(r"^(>>>|import|from) |\bgb\.", code, re.MULTILINE)
            assert language in ("python", "pycon") or not is_python, path.name


def test_the_docstrings_examples_run():
    found = pkgutil.walk_packages(gb.__path__, "gpuboost.")
    names = [name for _, name, _ in found if ".backends." not in name and "__" not in name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 0


def anchors(text):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    targets = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", FENCE.sub("", PAGES[path]))
    return [((path.parent / file).resolve() if file else path, at) for file, at in targets]


def test_every_link_leads_somewhere():
    for path in PAGES:
        for target, anchor in links(path):
            assert target.exists(), (path.name, target)
            assert not anchor or anchor in anchors(target.read_text("utf-8")), (path.name, anchor)


def test_the_readme_links_to_every_page():
    linked = {target.name for target, _ in links(ROOT / "README.md")}
    assert {path.name for path in PAGES} - linked == {"README.md"}


def test_the_api_reference_is_current():
    assert PAGES[ROOT / "docs/api.md"] == reference.page(), "Run python -m docs.reference."


@pytest.mark.parametrize("kind", reference.estimators(), ids=lambda kind: kind.__name__)
def test_a_docstring_lists_its_classs_parameters(kind):
    def listed(kind):
        entries = reference.class_entries(kind, "Parameters")
        return {name for names, _, _ in entries for name in names.split(", ")}

    taken, described = set(inspect.signature(kind).parameters), listed(kind)
    if kind is gb.GradientBoostingRanker:  # which refers to the regressor for the rest
        described |= listed(gb.GradientBoostingRegressor) & taken
    assert described == taken


def test_the_chart_has_the_figures_of_its_page():
    with Image.open(speedups.PICTURE) as picture:
        drawn = json.loads(picture.text["Description"])
    tabled = speedups.read_speedups(PAGES[ROOT / "docs/benchmarks.md"])
    assert drawn == tabled, "Run python -m docs.pictures.speedups."
