import subprocess
import sys

import pytest

import gpuboost as gb

from ..support import ROOT
from .tables import in_parts, mixed_table

X, VALUES, _, _ = mixed_table()


@pytest.mark.parametrize("kind", [gb.DecisionTreeRegressor, gb.GPUBoostRegressor])
def test_an_estimator_that_cannot_be_distributed_is_refused_by_name(kind):
    with pytest.raises(TypeError, match=f"{kind.__name__} cannot be fitted on Dask"):
        kind().fit(in_parts(X), in_parts(VALUES))


def test_a_fit_in_memory_does_not_import_dask():
    code = "import sys, gpuboost as gb; gb.RandomForestRegressor(2).fit([[0], [1]], [0, 1])\n"
    code += "assert not {'dask', 'distributed'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
