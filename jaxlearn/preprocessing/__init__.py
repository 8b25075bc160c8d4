"""Learners whose models prepare rows for other learners."""
