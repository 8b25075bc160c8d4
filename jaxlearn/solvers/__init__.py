"""Solvers that several families share. The dual QP is public, for users' own machines."""

from jaxlearn.solvers.dual import DualSolution, solve_dual

__all__ = ["DualSolution", "solve_dual"]
