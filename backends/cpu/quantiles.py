"""The kernels of selection by leaf."""

__all__: list[str] = []
