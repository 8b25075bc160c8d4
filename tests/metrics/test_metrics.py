from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as theirs

from jaxlearn import metrics as ours
from tests.support import assert_close


def sample(seed, k, kind):
    rng = np.random.default_rng(seed)
    y, scores = np.arange(24) % k, rng.normal(size=(24, k)).round(1)
    if kind == "values":
        return rng.normal(size=(24, k - 1)), scores[:, 1:]
    outputs = {"labels": scores.argmax(1), "scores": scores, "chances": softmax(scores, 1)}[kind]
    return y, outputs[:, 1] if k == 2 and outputs.ndim == 2 else outputs


AVERAGED = [
    (name, "labels", k, {"average": average})
    for name in ("precision_score", "recall_score", "f1_score")
    for k, average in ((2, "binary"), (3, "macro"), (3, "weighted"), (3, "micro"), (3, None))
]
CASES = AVERAGED + [
    (name, kind, k, options)
    for k in (2, 3)
    for name, kind, options in (
        ("accuracy_score", "labels", {}),
        ("balanced_accuracy_score", "labels", {}),
        ("matthews_corrcoef", "labels", {}),
        ("confusion_matrix", "labels", {}),
        ("confusion_matrix", "labels", {"normalize": "true"}),
        ("hinge_loss", "scores", {}),
        ("log_loss", "chances", {}),
        ("brier_score_loss", "chances", {}),
        ("roc_auc_score", "chances", {}),
        ("r2_score", "values", {}),
        ("mean_squared_error", "values", {}),
        ("root_mean_squared_error", "values", {}),
        ("mean_absolute_error", "values", {}),
    )
]


@pytest.mark.parametrize(("name", "kind", "k", "options"), CASES)
def test_a_metric_matches_scikit_learn_plainly_and_under_jit(name, kind, k, options):
    metric, reference = (partial(getattr(own, name), **options) for own in (ours, theirs))
    extra = {"multi_class": "ovr"} if name == "roc_auc_score" else {}
    labels = {} if kind == "values" or name == "accuracy_score" else {"labels": k}
    traced = jax.jit(partial(metric, **labels))
    for seed in range(3):
        (y, outputs), weight = sample(seed, k, kind), np.arange(24.0) % 5
        expected = reference(y, outputs, sample_weight=weight, **extra)
        outputs = np.where((weight == 0).reshape(-1, *[1] * (outputs.ndim - 1)), np.nan, outputs)
        assert_close(metric(y, outputs, sample_weight=weight), expected, 1e-6, 1e-5)
        assert_close(traced(y, outputs, sample_weight=weight), expected, 1e-6, 1e-5)
    assert np.isnan(traced(y, outputs, sample_weight=weight + 1)).all()
    assert np.isnan(traced(y, outputs, sample_weight=-weight)).all()
    with pytest.raises(ValueError, match="NaN"):
        metric(y, outputs)
    with pytest.raises(ValueError, match="Mismatched lengths"):
        metric(y, outputs[1:])


@given(st.integers(0, 1000))
def test_renaming_the_labels_changes_nothing(seed):
    (y, predicted), names = sample(seed, 2, "labels"), np.array(["no", "yes"])
    scores = sample(seed, 2, "scores")[1]
    assert ours.f1_score(names[y], names[predicted], pos_label="yes") == ours.f1_score(y, predicted)
    assert ours.accuracy_score(list(names[y]), names[predicted]) == ours.accuracy_score(
        y, predicted
    )
    assert ours.roc_auc_score(names[y], scores) == ours.roc_auc_score(2 * y - 1, scores)
    assert_close(ours.roc_auc_score(y, scores), theirs.roc_auc_score(y, scores), 1e-6)


@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1.0), (0.0, 1e-25), (0.0, 1e25)])
def test_regression_scores_ignore_origin_and_units(shift, unit):
    y, predicted = sample(0, 2, "values")
    moved = (shift + unit * y, shift + unit * predicted[:, 0])
    assert_close(ours.r2_score(*moved), theirs.r2_score(y, predicted), 1e-5)
    expected = unit * theirs.root_mean_squared_error(y, predicted)
    assert_close(ours.root_mean_squared_error(*moved), expected, rtol=1e-5)


def test_scores_that_only_float64_tells_apart_keep_their_order():
    assert ours.roc_auc_score([0, 1, 0, 1], 1 - 1e-10 * np.array([4, 2, 3, 1])) == 1


def test_a_million_small_weights_add_up():
    y = np.arange(2_000_000) % 2
    table = ours.confusion_matrix(y, y, sample_weight=np.full(len(y), 0.1))
    assert_close(table, 1e5 * np.eye(2), rtol=1e-4)


def test_losses_have_gradients():
    assert_close(jax.grad(lambda p: ours.log_loss([0, 1], p))(np.array([0.5, 0.25])), [1, -2], 1e-6)
    assert_close(jax.grad(lambda p: ours.r2_score([0.0, 2.0], p))(np.array([0.0, 2.0])), [0, 0])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("different types", lambda: ours.accuracy_score(["0", "1"], [0, 1])),
        ("continuous", lambda: ours.accuracy_score([0, 1], [0.2, 0.9])),
        ("pos_label", lambda: ours.f1_score(["a", "b"], ["a", "b"])),
        ("another average", lambda: ours.f1_score([0, 1, 2], [0, 1, 2])),
        ("labels=", lambda: jax.jit(ours.confusion_matrix)(np.arange(3), np.arange(3))),
        ("labels=", lambda: ours.roc_auc_score([1, 1], [0.2, 0.9])),
        ("every class", lambda: ours.roc_auc_score([1, 1], [0.2, 0.9], labels=2)),
        ("probabilities", lambda: ours.log_loss([0, 1], [-1.0, 2.0])),
        ("no rows", lambda: ours.r2_score([], [])),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
