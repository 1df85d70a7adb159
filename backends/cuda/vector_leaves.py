"""The kernels of vector leaves."""

__all__: list[str] = []
