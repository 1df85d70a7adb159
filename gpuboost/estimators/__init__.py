"""The scikit-learn classes: parameters, checks and fitted attributes."""
