"""Estimation of all regressions, groups and folds of a design from its Gram matrices."""
