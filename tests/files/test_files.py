import datetime
import json
import os
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import jaxlearn as jl
from jaxlearn.files import storage
from tests.support import assert_close, problem


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.safetensors"


def again(x, path):
    jl.save(path, x)
    return jl.load(path)


def forge(path, tree, tensors=None, **header):
    tensors, tree = tensors or {}, json.dumps(tree)
    header = {"jaxlearn": "1", "tree": tree, "crc32": storage._checksum(tree, tensors), **header}
    safetensors.numpy.save_file(tensors, path, header)


@given(arrays(st.sampled_from(["f4", "i4", "u1", "?"]), array_shapes(min_dims=0, min_side=0)))
def test_any_array_comes_back_bit_for_bit(path, array):
    for own in (array.T, jnp.asarray(array), np.repeat(array[None], 3000, 0)):
        back = again(own, path)
        assert (type(back), back.shape, back.tobytes()) == (type(own), own.shape, own.tobytes())


def test_names_categories_labels_and_settings_come_back(path):
    X = pd.DataFrame({"é": ["a", "a", "b", None], "n": [1.0, 2, None, 4]})
    y = [datetime.date(2020, 1, 1)] * 2 + [datetime.date(2021, 1, 1)] * 2
    svc = jl.SVC(C=np.inf, class_weight={y[0]: 2})
    learners = [
        jl.Pipeline(jl.SimpleImputer(), jl.OneHotEncoder(), jl.KNeighborsClassifier(1)),
        svc,
    ]
    learners += [jl.RandomForestClassifier(max_features=1.0, class_weight="balanced")]
    back, model, key = again([learners, learners[0].fit(X, y), jax.random.key(3)], path)
    assert jax.tree.flatten(back) == jax.tree.flatten(learners)
    assert model.predict(X[["n", "é"]]).tolist() == y
    assert key == jax.random.key(3)


def test_a_file_holds_no_row_but_the_support_vectors(path):
    X, y = problem(200)
    model = jl.SVC().fit(X, y)
    assert_close(again(model, path).decision_function(X), model.decision_function(X))
    assert {n for n, row in enumerate(X) if row.tobytes() in path.read_bytes()} == set(
        model.support.tolist()
    )


def test_own_classes_and_functions_need_registering(path):
    class Scaled(eqx.Module):
        factor: jax.Array
        bend: object

        def __call__(self, x):
            return self.bend(self.factor * x)

    kernel = jl.kernels.FeatureMap(Scaled(jnp.arange(2.0), bend := lambda x: x**3))
    with pytest.raises(TypeError, match=r"Scaled cannot be saved.*register"):
        jl.save(path, kernel)
    jl.register(Scaled)
    with pytest.raises(TypeError, match="lambda"):
        jl.save(path, kernel)
    jl.register(bend, "cube")
    assert_close(again(kernel, path)(np.eye(2)), kernel(np.eye(2)))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    jl.save(path, jl.SVC(C=3.0))
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        jl.save(path, jl.SVR())
    assert jl.load(path).C == 3
    assert list(path.parent.iterdir()) == [path]


def test_float64_is_never_rounded_silently(path):
    with jax.enable_x64(True):
        assert again(jnp.array([0.1]), path).item() == 0.1
    with pytest.raises(ValueError, match="float64, which is switched off"):
        jl.load(path)


@pytest.mark.parametrize(
    ("message", "tree", "header"),
    [
        ("Upgrade", 1, {"jaxlearn": "2"}),
        ("not known here", {"class": "this.s", "fields": {}}, {}),
        ("not known here", {"object": "this"}, {}),
        ("other fields", {"class": "SVC", "fields": {}}, {}),
        ("damaged", {"class": "optax.adam", "fields": {}}, {}),
        ("far larger", {"jax": "0", "shape": [10**12]}, {}),
    ],
)
def test_a_strange_file_is_refused_and_imports_nothing(path, message, tree, header):
    forge(path, tree, {"0": np.ones(1, "f4")}, **header)
    with pytest.raises(ValueError, match=message):
        jl.load(path)
    assert "this" not in sys.modules


def test_every_truncation_and_damaged_byte_is_refused(path):
    original = [jl.kernels.RBF(np.array([1.0, 2.0])), np.arange(5)]
    jl.save(path, original)
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="Cannot load"):
                jl.load(path)
    safetensors.numpy.save_file({"weight": np.ones(2)}, path)
    with pytest.raises(ValueError, match="did not write it"):
        jl.load(path)


def test_pooling_text_types_and_byte_orders_come_back(path):
    labels = np.array(["a", "b"], np.dtypes.StringDType())
    saved = jl.NetworkClassifier(eqx.nn.MaxPool2d(2)), jl.GaussianNB().fit([[0], [1]], labels)
    learner, model, array = again([*saved, np.arange(3, dtype=">f4")], path)
    assert learner.network.join() == eqx.nn.MaxPool2d(2)
    np.testing.assert_array_equal(model.predict([[0], [1]]), labels, strict=True)
    assert_close(array, [0, 1, 2])
