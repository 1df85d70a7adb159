"""ONNX and Treelite. The modules that name either package are imported only when they are used."""


class FormatError(ValueError):
    """A model has something that the other side cannot express."""
