"""Classifiers that keep a few typical rows, or boxes, for each class."""
