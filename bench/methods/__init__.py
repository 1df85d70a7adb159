"""Each method beside scikit-learn's class of the same name, at their shared defaults."""
