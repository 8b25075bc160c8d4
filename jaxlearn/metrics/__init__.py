"""Scores of predictions, with scikit-learn's names. All take weights and pass through ``jit``.

A row of weight 0 is absent. Bad input raises in a plain call, and gives NaN under a trace.
"""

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
    "balanced_accuracy_score",
    "brier_score_loss",
    "confusion_matrix",
    "f1_score",
    "hinge_loss",
    "log_loss",
    "matthews_corrcoef",
    "mean_absolute_error",
    "mean_squared_error",
    "precision_score",
    "r2_score",
    "recall_score",
    "roc_auc_score",
    "root_mean_squared_error",
]
