"""The decision boundary of a model of two features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlearn.core.inputs import as_matrix, per_row, require_finite, series_values
from jaxlearn.core.model import ClassifierModel
from jaxlearn.plot.text import plain_legend, set_plain
from jaxlearn.solvers.machine import MachineModel
from jaxlearn.svm.one_class import OneClassModel
from jaxlearn.svm.svc import SVCModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _grid_axis(values: np.ndarray, resolution: int) -> np.ndarray:
    padding = 0.08 * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - padding, values.max() + padding, resolution)


def decision_boundary(
    model: ClassifierModel | OneClassModel,
    X: Any,
    y: Any = None,
    *,
    ax: "Axes | None" = None,
    margin: bool = True,
    support_vectors: bool = True,
    resolution: int = 300,
) -> "Axes":
    """Draw the regions that `model` gives to each class, over the rows of `X`.

    Args:
        model: A classifier or a one-class model, fitted on two features.
        X: The points to show. They also set the extent.
        y: Their labels. By default they are coloured as predicted.
        ax: Where to draw. The default is a new figure.
        margin: Whether to dash the scores ±1 of a support vector machine with two classes.
        support_vectors: Whether to ring a kernel machine's support vectors.
        resolution: The number of grid points along each side.

    Returns:
        The axes. Labels and column names are drawn as plain text.

    Example:
        >>> X = jax.random.normal(jax.random.key(0), (60, 2))
        >>> y = X[:, 0] * X[:, 1] > 0
        >>> ax = jl.plot.decision_boundary(jl.SVC(C=10.0).fit(X, y), X, y)
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['False', 'True', 'support vectors']
    """
    import matplotlib
    import matplotlib.pyplot as plt

    if not isinstance(model, ClassifierModel | OneClassModel) or model.info.status.ndim:
        raise ValueError(f"decision_boundary needs one fitted classifier; got {model!r}.")
    points = np.asarray(as_matrix(X, names=model.feature_names_in))
    if model.n_features_in != 2 or points.shape[1] != 2:
        raise ValueError(
            f"decision_boundary draws two features, but the model has {model.n_features_in} and "
            f"X has {points.shape[1]}."
        )
    require_finite(points, "X")

    if isinstance(model, OneClassModel):
        names, index = ["outlier", "inlier"], None
    else:
        names = [str(label) for label in model.classes]
        index = (
            None if y is None else model._labels.index(per_row(series_values(y), "y", len(points)))
        )
    if index is None:
        index = np.asarray(model._answer("_predict_index", points))
    elif (index < 0).any():
        raise ValueError("y has a label that is not among the model's classes.")

    axes = np.meshgrid(*(_grid_axis(column, resolution) for column in points.T))
    grid = np.stack([axis.ravel() for axis in axes], axis=1)
    regions = np.asarray(model._answer("_predict_index", grid)).reshape(axes[0].shape)
    count = len(names)
    colours = (
        matplotlib.colormaps["tab10"](np.arange(count))
        if count <= 10
        else matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    )
    ax = ax or plt.subplots(layout="constrained")[1]
    extent = (axes[0].min(), axes[0].max(), axes[1].min(), axes[1].max())
    ax.imshow(colours[regions], extent=extent, origin="lower", aspect="auto", alpha=0.18)

    if count == 2:
        scores = np.asarray(model.decision_function(grid)).reshape(regions.shape)
        dashed = margin and isinstance(model, SVCModel)
        for level in (-1, 0, 1) if dashed else (0,):
            if scores.min() < level < scores.max():
                style, width = ("dashed", 0.8) if level else ("solid", 1.4)
                ax.contour(
                    *axes, scores, [level], colors="black", linestyles=style, linewidths=width
                )

    handles = [
        ax.scatter(points[index == i, 0], points[index == i, 1], 14, color=colours[i])
        for i in range(count)
    ]
    if support_vectors and isinstance(model, MachineModel):
        rings = np.asarray(model.support_vectors).T
        handles.append(
            ax.scatter(
                rings[0], rings[1], 60, facecolors="none", edgecolors="black", linewidths=0.6
            )
        )
        names.append("support vectors")
    ax.set(xlim=extent[:2], ylim=extent[2:])

    plain_legend(ax, handles, names)
    for axis, name in zip((ax.xaxis, ax.yaxis), model.feature_names_in or (), strict=False):
        set_plain(axis.label, name)
    return ax
