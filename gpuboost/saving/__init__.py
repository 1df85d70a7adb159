"""Models on disk, in the format that docs/format.md describes.

Released fields never change their meaning. A new field, parameter or class raises
``container.VERSION``, and the readers give older files its default.
"""
