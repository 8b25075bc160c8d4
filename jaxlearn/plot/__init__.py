"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from jaxlearn.plot.boundary import decision_boundary
from jaxlearn.plot.clusters import cluster_scores, mixture_ellipses, voronoi
from jaxlearn.plot.cone import version_space
from jaxlearn.plot.dendrogram import dendrogram

__all__ = [
    "cluster_scores",
    "decision_boundary",
    "dendrogram",
    "mixture_ellipses",
    "version_space",
    "voronoi",
]
