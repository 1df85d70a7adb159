"""Run the installed scikit-learn's tests with gpuboost's classes in place of its own.

The exit status is 1 if a test fails that reasons.toml does not list. Other options go to pytest.
"""

import argparse
import os
import sys
from pathlib import Path

import pytest
import sklearn

from bench.sklearn_suite.reasons import Reasons
from bench.sklearn_suite.swap import Swap
from bench.sklearn_suite.tally import Tally

MODULES = {
    "test_tree": "tree",
    "test_forest": "ensemble",
    "test_bagging": "ensemble",
    "test_weight_boosting": "ensemble",
    "test_gradient_boosting": "ensemble",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sklearn_suite", description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"of {', '.join(MODULES)} (default: all)")
    parser.add_argument("-k", default="", metavar="WORDS", help="pytest's choice of tests")
    options, for_pytest = parser.parse_known_args()
    if unknown := set(options.modules) - set(MODULES):
        parser.error(f"no module {min(unknown)!r}: try {', '.join(MODULES)}")

    package = Path(sklearn.__file__).parent
    files = [
        package / MODULES[name] / "tests" / f"{name}.py" for name in options.modules or MODULES
    ]
    # Our own pytest settings are stricter than these tests expect.
    arguments = ["-c", os.devnull, f"--rootdir={package}", "-q", "--tb=short", "-k", options.k]
    # The tally is kept in this process.
    arguments += ["-p", "no:cacheprovider", "-p", "no:xdist", "--disable-warnings"]
    swap = Swap()
    tally = Tally(Reasons.read(Path(__file__).with_name("reasons.toml")), swap)
    return int(pytest.main([*arguments, *for_pytest, *map(str, files)], plugins=[swap, tally]))


if __name__ == "__main__":
    sys.exit(main())
