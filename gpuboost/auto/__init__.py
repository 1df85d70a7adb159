"""Boosting with no tuning: folds, derived columns, several shapes of tree, and their blend."""
