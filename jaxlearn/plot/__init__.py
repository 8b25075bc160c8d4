"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from jaxlearn.plot.boundary import decision_boundary

__all__ = ["decision_boundary"]
