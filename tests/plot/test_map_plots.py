import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.clustering.support import blobs
from tests.support import assert_close

X, y = blobs(60, 3)
FRAME, NAMES = pd.DataFrame(X, columns=["$a_{", "b", "c"]), np.array(["$x_{", "_y", "z", "w"])[y]


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_cells_tile_the_grid_and_show_its_values(topology):
    model = jl.SOM((3, 4), topology=topology).fit(FRAME)
    planes = jl.plot.component_planes(model, ["c", 0])
    drawn = [jl.plot.u_matrix(model), jl.plot.hit_map(model, FRAME), *planes]
    expected = [model.u_matrix(), model.hits(X), model.codebook[:, 2], model.codebook[:, 0]]
    for ax, values in zip(drawn, expected, strict=True):
        ax.figure.canvas.draw()
        assert_close(ax.collections[0].get_array(), np.ravel(values))
    assert planes[1].get_title() == "$a_{"
    corners = [{*map(tuple, own.vertices.round(5))} for own in ax.collections[0].get_paths()]
    assert all(len(corners[5] & corners[own]) == 2 for own in model.grid.neighbours(False)[5])


def test_labels_stay_text_and_the_net_has_every_edge():
    model = jl.SOM((3, 4)).fit(X)
    for ax in (jl.plot.label_map(model, X, NAMES), jl.plot.embedding(model.transform(X), NAMES)):
        ax.figure.canvas.draw()
        assert [own.get_text() for own in ax.get_legend().get_texts()] == sorted(set(NAMES))
    assert len(jl.plot.grid_in_data(model, X).collections[1].get_segments()) == 17
    with pytest.raises(ValueError, match="one fitted SOM"):
        jl.plot.u_matrix(jl.SOM())
    with pytest.raises(ValueError, match=r"no features \['q'\]"):
        jl.plot.component_planes(model, "q")


def test_a_perfect_map_lies_on_shepards_diagonal():
    ax = jl.plot.shepard(jl.ClassicalMDS(3).fit(X), X, max_rows=10)
    given, found = ax.collections[0].get_offsets().T
    assert len(given) == 45
    assert_close(found, given, 1e-4)


def test_units_are_drawn_as_images_in_their_places():
    model = jl.SOM((3, 4)).fit(X)
    sheet = jl.plot.unit_images(model, (1, 3)).images[0].get_array()
    assert_close(sheet[2, 8:11], model.codebook[6])
    with pytest.raises(ValueError, match="of 4 features"):
        jl.plot.unit_images(model, (2, 2))


def test_points_on_one_spot_do_not_hide_each_other():
    points = np.repeat([[0.0, 0.0], [1.0, 1.0], [0.0, 1.0]], [30, 30, 1], axis=0)
    drawn = jl.plot.embedding(points).collections[0].get_offsets()
    assert len(np.unique(drawn.round(3), axis=0)) == 61
    assert_close(drawn, points, 0.04)
