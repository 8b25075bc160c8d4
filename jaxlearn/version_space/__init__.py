"""Kernel classifiers that pick a point of version space: the hyperplanes that fit the data."""
