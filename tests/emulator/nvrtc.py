"""Compiles CUDA source with NVIDIA's own compiler, which needs neither a GPU nor a driver."""

from .compiler import SOURCE_NAME, CompileError


def compile_for(source, architecture, options=()):
    """Return the PTX and the log of building `source` for `architecture`, such as 90 or "sm_90".

    The log holds ptxas's figures for each kernel: registers, spills and shared memory.
    """
    from cuda.bindings import nvrtc  # not installed on every platform

    def read(get_size, get_text):
        buffer = bytearray(_checked(get_size(program)))
        _checked(get_text(program, buffer))
        return buffer.rstrip(b"\0").decode()

    flags = [
        f"--gpu-architecture=sm_{str(architecture).removeprefix('sm_')}",
        "--ptxas-options=-v",
        *options,
        "-ftz=true",  # CuPy appends this to every compilation
    ]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), SOURCE_NAME.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(flags), [flag.encode() for flag in flags]
        )
        log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status:
            raise CompileError(log or status.name)
        return read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(result):
    status, *values = result
    if status:
        raise CompileError(status.name)
    return values[0] if values else None
