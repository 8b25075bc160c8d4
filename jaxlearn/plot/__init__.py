"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from jaxlearn.plot.boundary import decision_boundary
from jaxlearn.plot.cone import version_space

__all__ = ["decision_boundary", "version_space"]
