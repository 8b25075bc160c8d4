import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet

import jaxlearn as jl
from tests.support import assert_close, problem


def test_the_lines_are_the_boundary_and_the_margins_and_the_rings_the_support_vectors():
    X, y = problem(features=2)
    model = jl.SVC(C=10).fit(X, y)
    ax = jl.plot.decision_boundary(model, X, y)
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    assert [contour.levels[0] for contour in contours] == [-1, 0, 1]
    for contour in contours:
        scores = model.decision_function(contour.allsegs[0][0][:5])
        assert_close(scores, np.full(5, contour.levels[0]), 0.01)
    assert_close(ax.collections[-1].get_offsets(), model.support_vectors)


def test_labels_and_column_names_stay_text():
    X, y = problem(classes=3, features=2)
    labels, frame = np.array(["$\\bad{$", "_hidden", "a"]), pd.DataFrame(X, columns=["$^$", "b"])
    ax = jl.plot.decision_boundary(jl.SVC().fit(frame, labels[y]), frame, labels[y])
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == list(labels)
    assert ax.get_xlabel() == "$^$"


def test_a_one_class_model_is_drawn_and_three_features_are_refused():
    X, _ = problem(features=2)
    model = jl.OneClassSVM().fit(X)
    assert jl.plot.decision_boundary(model, X).get_legend().get_texts()[1].get_text() == "inlier"
    with pytest.raises(ValueError, match="two features"):
        jl.plot.decision_boundary(model, np.c_[X, X])
