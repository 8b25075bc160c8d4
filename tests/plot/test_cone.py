import jax
import numpy as np
import pytest

import jaxlearn as jl
from tests.version_space.support import FIXTURE


def test_the_cone_has_its_area_and_holds_the_path_and_names_stay_text():
    centers = {"_$x^$": [1, 1, 1], "outside": [-1, 1, 1]}
    ax = jl.plot.version_space(
        np.eye(3) * [[1], [1], [-1]], [1, 1, 0], centers, key=jax.random.key(0)
    )
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["billiard path", *centers]
    outline = ax.patches[0].get_path()
    x, y = outline.vertices.T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(np.pi / 2, rel=1e-2)
    path, *marks = (line.get_xydata() for line in ax.lines)
    assert np.ptp(path) > 0.5
    assert outline.contains_points(0.99 * path).all()
    assert outline.contains_points(np.concatenate(marks)).tolist() == [True, False]


def test_other_dimensions_are_refused():
    with pytest.raises(ValueError, match="3 features"):
        jl.plot.version_space(FIXTURE[0][:, :2], FIXTURE[1])
