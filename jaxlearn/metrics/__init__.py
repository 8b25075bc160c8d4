"""Scores of predictions and of clusters, with scikit-learn's names.

All take weights, where 0 is an absent row, and pass through ``jit``. Bad input raises in a plain
call, and gives NaN under a trace.
"""

from jaxlearn.metrics.agreement import adjusted_rand_score, entropy
from jaxlearn.metrics.clusters import (
    cohesion,
    quantization_error,
    silhouette_samples,
    silhouette_score,
)
from jaxlearn.metrics.labels import (
    accuracy_score,
    balanced_accuracy_score,
    confusion_matrix,
    f1_score,
    matthews_corrcoef,
    precision_score,
    recall_score,
)
from jaxlearn.metrics.regression import (
    mean_absolute_error,
    mean_squared_error,
    r2_score,
    root_mean_squared_error,
)
from jaxlearn.metrics.scores import brier_score_loss, hinge_loss, log_loss, roc_auc_score

__all__ = [
    "accuracy_score",
    "adjusted_rand_score",
    "balanced_accuracy_score",
    "brier_score_loss",
    "cohesion",
    "confusion_matrix",
    "entropy",
    "f1_score",
    "hinge_loss",
    "log_loss",
    "matthews_corrcoef",
    "mean_absolute_error",
    "mean_squared_error",
    "precision_score",
    "quantization_error",
    "r2_score",
    "recall_score",
    "roc_auc_score",
    "root_mean_squared_error",
    "silhouette_samples",
    "silhouette_score",
]
