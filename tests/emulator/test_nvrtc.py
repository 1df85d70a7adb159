import pytest

from . import CompileError
from .nvrtc import compile_for
from .test_kernels import SOURCE

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.mark.parametrize("architecture", [75, "sm_90"])
def test_the_emulators_examples_are_real_cuda(architecture):
    ptx, log = compile_for(SOURCE, architecture, ("--std=c++17",))
    assert f".target sm_{str(architecture)[-2:]}" in ptx
    assert "registers" in log
    assert "spill stores" in log


def test_options_reach_the_compiler():
    source = 'extern "C" __global__ void fused(double* x) { x[0] = x[1] * x[2] + x[3]; }'
    assert "fma." in compile_for(source, 80)[0]
    assert "fma." not in compile_for(source, 80, ("--fmad=false",))[0]


def test_errors_carry_the_log():
    with pytest.raises(CompileError, match="missing"):
        compile_for('extern "C" __global__ void broken() { missing(); }', 80)
