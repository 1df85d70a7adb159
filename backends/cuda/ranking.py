"""The kernels of ranking."""

__all__: list[str] = []
