"""Pictures of models. They need matplotlib, which is imported only when one is drawn."""

from jaxlearn.plot.boundary import decision_boundary
from jaxlearn.plot.clusters import cluster_scores, mixture_ellipses, voronoi
from jaxlearn.plot.cone import version_space
from jaxlearn.plot.dendrogram import dendrogram
from jaxlearn.plot.embeddings import embedding, shepard
from jaxlearn.plot.maps import (
    component_planes,
    grid_in_data,
    hit_map,
    label_map,
    u_matrix,
    unit_images,
    unit_values,
)
from jaxlearn.plot.training import confusion_matrix, learning_curve
from jaxlearn.plot.trees import tree

__all__ = [
    "cluster_scores",
    "component_planes",
    "confusion_matrix",
    "decision_boundary",
    "dendrogram",
    "embedding",
    "grid_in_data",
    "hit_map",
    "label_map",
    "learning_curve",
    "mixture_ellipses",
    "shepard",
    "tree",
    "u_matrix",
    "unit_images",
    "unit_values",
    "version_space",
    "voronoi",
]
