"""Choosing settings: splits, cross-validation, grid search and gradient tuning."""
