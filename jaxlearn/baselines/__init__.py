"""Nearest neighbours and naive Bayes."""
