"""The hot operations, defined in array-API code. A kernel of the same name gives the same bits."""
