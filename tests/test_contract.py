"""The twelve points of docs/contract.md, for every learner that the package exports."""

import copy
import dataclasses
import inspect
import re

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxlearn as jl
from jaxlearn.core.clusterer import Clusterer
from jaxlearn.core.iterative import IterativeLearner
from jaxlearn.core.model import RegressorModel
from jaxlearn.core.module import is_float
from jaxlearn.core.transformer import Transformer
from jaxlearn.prototypes.nearest_prototype import PrototypeLearner
from tests.stress import *  # noqa: F403
from tests.subjects import (
    AGREEMENT,
    BAYES,
    BOOSTERS,
    CREEP,
    ENSEMBLES,
    EXCEPTIONS,
    FOLLOW_ORDER,
    GIVE_DISTANCES,
    GO_ON_LEARNING,
    KEY,
    LEARNERS,
    NEIGHBOURS,
    NETWORKS,
    STILL,
    STORED,
    TREES,
    N,
    Subject,
    build,
    check_bad_member,
    differentiable_problem,
    fit,
    fit_and_gradient,
    fit_batch,
    for_two_classes,
    only,
    scaled,
    spoiled,
    stack,
)
from tests.support import (
    assert_close,
    central_difference,
    compilations,
    inner,
    largest_array,
)


@pytest.fixture(params=LEARNERS, scope="module")
def subject(request):
    yield Subject(request.param)
    jax.clear_caches()


classifiers = only(lambda _, kind: build(kind)._classifies)
FIXED_SIZES = (*BAYES, *NETWORKS, *NEIGHBOURS, "Perceptron", "RBFNetwork")
predictors = only(
    lambda name, kind: (
        name not in FIXED_SIZES and not issubclass(kind, Transformer | Clusterer | PrototypeLearner)
    )
)
iterative = only(lambda _, kind: issubclass(kind, IterativeLearner))


def test_01_learners_and_models_are_immutable_pytrees(subject):
    learner, model = subject.learner, subject.plain()
    assert type(model) is not type(learner)
    for tree in (learner, model):
        assert jax.tree.structure(jax.jit(lambda x: x)(tree)) == jax.tree.structure(tree)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(tree, dataclasses.fields(tree)[0].name, None)
    assert all(map(is_float, jax.tree.leaves(learner)))
    method = model.transform if subject.transforms else model.predict
    assert_close(jax.jit(method)(subject.X_new), method(subject.X_new), 1e-5)


def test_01_trainable_leaves_go_to_log_space_and_back(subject):
    learner = subject.learner.resolve(subject.X)
    for tree in (learner, subject.plain()):
        paths = [
            jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(jl.partition(tree)[0])
        ]
        assert (
            paths
            or (tree is learner and (subject.clusters or subject.name in (*TREES, *NEIGHBOURS)))
            or subject.transforms
        )
        assert not any(".tol" in path or ".info" in path for path in paths)
    back = jl.from_log(jl.to_log(learner))
    assert_close(ravel_pytree(back)[0], ravel_pytree(learner)[0], rtol=1e-6)


def test_02_one_signature_and_the_same_key_gives_the_same_model(subject):
    parameters = inspect.signature(subject.kind.fit).parameters
    assert list(parameters)[:5] == ["self", "X", "y", "sample_weight", "key"]
    assert all(p.kind is p.KEYWORD_ONLY for p in list(parameters.values())[3:])
    assert all(parameters[name].default is None for name in ("y", "sample_weight", "key"))
    assert_close(subject.scores(subject.plain()), subject.scores(subject.plain()))


@only(lambda name, kind: "warm_start" in inspect.signature(kind.fit).parameters)
def test_02_a_warm_start_saves_steps_and_keeps_the_answer(subject):
    cold = subject.plain()
    if subject.name in GO_ON_LEARNING:
        again = subject.learner.fit(subject.X, subject.y, key=KEY, warm_start=cold)
        state = subject.learner.init(subject.X, subject.y, key=KEY, warm_start=cold)
        unmoved = subject.learner.finish(state, subject.X, subject.y)
        assert_close(subject.scores(unmoved), subject.scores(cold), AGREEMENT)
        if start := GO_ON_LEARNING[subject.name]:
            given = subject.plain(learner=subject.learner.replace(init=getattr(cold, start)))
            assert_close(subject.scores(again), subject.scores(given), AGREEMENT)
        return
    if (subject.name, 2) not in EXCEPTIONS:
        again = subject.learner.fit(subject.X, subject.y, warm_start=cold)
        assert again.info.n_iter <= max(3, cold.info.n_iter / 4)
    other = scaled(subject.learner, 0.7)
    warm = other.fit(subject.X, subject.y, key=KEY, warm_start=cold)
    assert_close(subject.scores(warm), subject.scores(subject.plain(learner=other)), AGREEMENT)


def test_03_jit_equals_eager(subject):
    traced = jax.jit(fit)(subject.learner, subject.X, subject.y, subject.ones)
    assert_close(subject.scores(traced), subject.scores(subject.plain()), AGREEMENT)


def test_03_vmap_equals_a_loop(subject):
    weights = np.random.default_rng(0).integers(0, 3, (3, N)).astype(np.float32)
    members = [
        (scaled(subject.learner, factor), *subject.data(seed), weights[seed], jax.random.key(seed))
        for seed, factor in enumerate((1.0, 0.5, 1.5))
    ]
    expected = [subject.scores(fit(*member)) for member in members]
    assert_close(subject.scores(fit_batch(*stack(members))), expected, AGREEMENT)


def test_03_new_values_compile_nothing(subject):
    subject.scores(subject.plain())
    with compilations() as compiled:
        for seed, factor in enumerate((0.3, 0.6, 1.2, np.float32(1.5), np.float64(1.9))):
            X, y = subject.data(seed)
            model = subject.plain(X, y, subject.ones * (1 + seed), scaled(subject.learner, factor))
            subject.scores(model)
    assert compiled == []


@only(lambda name, _: (name, 3) not in EXCEPTIONS)
def test_03_nor_do_new_targets_on_many_rows(subject):
    X, y = subject.data(0, n=3000)
    first, second = (
        subject.learner._call(X, own, None) for own in (y, np.where(X[:, 0] < 1, 0, y))
    )
    assert jax.tree.structure(first[:2]) == jax.tree.structure(second[:2])


def test_04_weights_are_counts(subject):
    weight = np.random.default_rng(0).permutation(np.arange(N) % 3)
    rows = np.repeat(np.arange(N), weight)
    if subject.name not in FOLLOW_ORDER:
        rows = np.random.default_rng(1).permutation(rows)
    learner = subject.learner
    if hasattr(learner, "bootstrap"):  # Its samples follow the rows' places.
        subject = copy.copy(subject)
        learner = subject.learner = learner.replace(bootstrap=False)
    if subject.kind in (jl.LVQ, jl.Perceptron):
        weight, rows = 1 * (weight > 0), np.flatnonzero(weight)
    elif (subject.name, 4) in EXCEPTIONS:
        weight, rows = 2 * (weight > 0), np.flatnonzero(weight)
        learner = learner.replace(ridge=learner.ridge / 2)
    if getattr(learner, "_is_random", False):  # Its draws follow the rows' places.
        expected = subject.scores(subject.plain(weight=weight > 0, learner=learner))
    else:
        expected = subject.scores(subject.plain(subject.X[rows], subject.y[rows], None, learner))
    assert_close(subject.scores(subject.plain(weight=weight)), expected, AGREEMENT)
    for padding in (np.nan, np.inf, 1e30, 0.0):
        X = np.where(weight[:, None] > 0, subject.X, np.float32(padding))
        y = np.where(weight > 0, subject.y, -7 if subject.labelled else np.float32(padding))
        assert_close(subject.scores(subject.plain(X, y, weight)), expected, AGREEMENT)


@only(lambda name, _: (name, 5) not in EXCEPTIONS)
def test_05_gradients_equal_finite_differences(subject):
    with jax.enable_x64(True):
        loss, point, directions = differentiable_problem(subject, 1e-11)
        expected = [central_difference(loss, point, direction) for direction in directions]
        idle = subject.transforms or not jax.tree.leaves(point[0])
        still = [idle, *(own in STILL.get(subject.name, ()) for own in ("rows", "weights"))]
        assert (np.abs(expected) < 1e-3).tolist() == still
        expected = np.where(still, 0, expected)

        @jax.jit
        def both_modes(point):  # One fit serves both, which halves the compilation.
            push = jax.linearize(loss, point)[1]
            return jax.lax.map(push, stack(directions)), *jax.linear_transpose(push, point)(1.0)

        forward, reverse = both_modes(point)
        assert_close(forward, expected, rtol=1e-4)
        assert_close([inner(reverse, direction) for direction in directions], expected, rtol=1e-4)
    loss, point, directions = differentiable_problem(subject, 1e-3)
    single = jax.jit(jax.grad(loss))(point)
    assert_close([inner(single, direction) for direction in directions], expected, rtol=0.02)


@only(
    lambda name, _: (
        name in ("LSSVC", "KernelRidge", "AnalyticCenterMachine", "GaussianMixture", "GTM", "PCA")
    )
)
def test_05_smooth_solvers_have_second_derivatives(subject, float64):
    loss, point, directions = differentiable_problem(subject, 1e-11)
    direction = jax.tree.map(lambda *parts: sum(parts), *directions)

    def along(step):
        return loss(jax.tree.map(lambda p, d: p + step * d, point, direction))

    expected = (along(1e-4) - 2 * along(0.0) + along(-1e-4)) / 1e-8
    assert_close(jax.jit(jax.hessian(along))(0.0), expected, rtol=1e-4)


@classifiers
@pytest.mark.parametrize(
    "labels",
    [np.array(["ant", "bee", "cat"]), np.array([-1, 3, 7], np.int8), np.array([5, 2**40, 2**41])],
    ids=["strings", "int8", "huge"],
)
def test_06_labels_come_back_unchanged(subject, labels):
    model = subject.plain(y=labels[subject.y], learner=subject.learner.replace(classes=None))
    index = subject.plain().predict_index(subject.X_new)
    np.testing.assert_array_equal(model.predict(subject.X_new), labels[index], strict=True)
    np.testing.assert_array_equal(model.classes, labels, strict=True)
    if labels.dtype != np.int8:
        with pytest.raises(ValueError, match="predict_index"):
            jax.eval_shape(model.predict, subject.X_new)
    assert jax.eval_shape(model.predict_index, subject.X_new).shape == index.shape


@classifiers
def test_06_traced_labels_need_classes(subject):
    with pytest.raises(ValueError, match="classes="):
        jax.jit(fit)(subject.learner.replace(classes=None), subject.X, subject.y, None)


@classifiers
def test_06_a_binary_score_is_positive_for_the_second_class(subject):
    y = np.where(subject.y > 0, 1, -1)
    model = subject.plain(y=y, learner=for_two_classes(subject.learner).replace(classes=None))
    scores = model.decision_function(subject.X)
    assert scores.shape == (N,)
    assert_close(model.predict(subject.X), np.where(scores > 0, 1, -1))
    assert np.mean(model.predict(subject.X) == y) > 0.8


@predictors
def test_07_a_plain_call_trims_spare_capacity(subject):
    X, y = subject.data(0, n=500)
    weight = np.arange(500) < 100
    learner = subject.build(1e-3)
    if subject.name in ENSEMBLES:
        learner = learner.replace(learner=learner.learner.replace(max_depth=None))
    elif subject.name in BOOSTERS:
        learner = learner.replace(n_estimators=1000, early_stopping=True)
    elif subject.name in TREES:
        learner = learner.replace(max_depth=None)
    trimmed, traced = fit(learner, X, y, weight), jax.eval_shape(fit, learner, X, y, weight)
    sizes = [sum(leaf.size for leaf in jax.tree.leaves(model)) for model in (trimmed, traced)]
    assert sizes[0] < 0.7 * sizes[1]


def test_08_a_plain_call_names_the_cause(subject):
    X, y, ones = subject.X, subject.y, subject.ones
    faults = [
        ("infinity", {"X": spoiled(X, -np.inf)}),
        ("no rows", {"X": X[:0], "y": y[:0]}),
        ("2-D", {"X": X[:, 0]}),
        ("negative", {"weight": spoiled(ones, -1)}),
        ("NaN", {"weight": spoiled(ones, np.nan)}),
        ("every sample_weight is zero", {"weight": 0 * ones}),
        ("Mismatched lengths", {"weight": ones[1:]}),
    ]
    hole = np.inf if subject.learner._takes_gaps else np.nan
    faults += [("(NaN|infinity.*) in column 1", {"X": spoiled(X, hole)})]
    if subject.has_settings:
        faults += [("must be", {"learner": scaled(subject.learner, np.nan)})]
    if subject.has_settings and not subject.transforms:
        faults += [("must be", {"learner": scaled(subject.learner, -1.0)})]
    if subject.labelled or isinstance(subject.plain(), RegressorModel):
        faults += [("Mismatched lengths", {"y": y[1:]}), ("NaN", {"y": spoiled(y, np.nan)})]
    if subject.labelled:
        faults += [("one class", {"y": 0 * y}), ("one class", {"weight": y == 1})]
    for message, arguments in faults:
        with pytest.raises(ValueError, match=message):
            subject.plain(**arguments)
    model = subject.plain()
    for message, bad in (
        ("2 features", X[:, :2]),
        ("NaN|infinity", spoiled(subject.X_new[::-1], hole)[::-1]),
    ):
        with pytest.raises(ValueError, match=message):
            subject.scores(model, bad)
    with pytest.raises(TypeError, match="fit returns the model"):
        subject.learner.predict(X)


def test_08_a_bad_member_is_flagged_and_spares_the_others(subject):
    faults = {"BAD_WEIGHT": (3, spoiled(subject.ones, -1))}
    if subject.learner._takes_gaps:
        faults["INFINITY_IN_X"] = (1, spoiled(subject.X, np.inf))
    else:
        faults["NAN_IN_X"] = (1, spoiled(subject.X, np.nan))
    if subject.has_settings:
        faults["BAD_SETTING"] = (0, scaled(subject.learner, np.nan if subject.transforms else -1.0))
    for status, (position, value) in faults.items():
        check_bad_member(subject, status, position, value)


@only(lambda name, _: (name, 9) not in EXCEPTIONS)
def test_09_float32_gives_the_float64_answer_or_an_error(subject):
    # On a grid of sixteenths, so that the shifted values are exact.
    X, X_new = (np.round(rows * 16) / 16 for rows in (subject.X, subject.X_new))
    hard = {
        "far": lambda rows: rows + 30000,
        "tiny": lambda rows: rows * 2.0**-30,
        "huge": lambda rows: rows * 2.0**30,
        "constant column": lambda rows: np.c_[rows[:, :2], np.full(len(rows), 1000.0)],
        "duplicates": lambda rows: rows.round(),
    }
    # Two classes, because votes among more would jump wherever a score is next to 0.
    y = subject.y > 0 if subject.labelled else subject.y
    single, double = (for_two_classes(build(subject.kind, tol)) for tol in (1e-5, 1e-9))
    answered = set()
    for name, change in hard.items():
        train, test = change(X.astype(float)), change(X_new.astype(float))
        try:
            actual = subject.scores(subject.plain(train, y, learner=single), test)
        except (ValueError, jl.ConvergenceWarning) as error:
            assert re.search("precision|overflow", str(error)), name  # noqa: PT017
            continue
        with jax.enable_x64(True):
            expected = subject.scores(subject.plain(train, y, learner=double), test)
        assert expected.dtype == np.float64
        # A transformer's outputs may be in the units of X.
        unit = train[:, 0].std() if subject.name in GIVE_DISTANCES else 1
        assert_close(actual, expected, 5e-3 * unit, rtol=1e-6 * subject.transforms)
        answered.add(name)
    # A kernel of inner products has reason to refuse most of these. The constant column shrinks
    # the default gamma until the scores barely vary, which leaves too few digits to calibrate.
    expected = set(hard) - ({"constant column"} if subject.name == "Calibrated" else set())
    linear = isinstance(getattr(subject.learner, "kernel", None), jl.kernels.Linear)
    assert answered >= ({"tiny", "duplicates"} if linear else expected)


def test_10_no_array_grows_with_the_square_of_the_rows(subject):
    n = 100_000
    d = 3 if subject.name in NETWORKS else 8
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n, d), (n,), (n,))]
    if (subject.name, 10) in EXCEPTIONS:
        with pytest.raises(ValueError, match=r"at most [\d,]+ rows.*(SVC|KMeans)"):
            subject.plain(*subject.data(0, n))
    else:
        assert largest_array(fit_and_gradient(subject), subject.learner, *shapes) < n * n / 300


def test_11_lowers_for_every_platform_at_full_precision_without_the_host(subject):
    export = jax.export.export(jax.jit(fit_and_gradient(subject)), platforms=("cpu", "cuda", "tpu"))
    text = export(subject.learner, subject.X, subject.y, subject.ones).mlir_module()
    assert "callback" not in text
    assert ("xf64>" in text) == ((subject.name, 11) in EXCEPTIONS)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert (
        products
        or subject.transforms
        or subject.clusters
        or subject.name in ("FuzzyARTMAP", "CategoricalNB", *NEIGHBOURS, *TREES)
    )
    assert all("HIGHEST" in product for product in products)


@only(
    lambda name, _: (
        ((name, 11) in EXCEPTIONS and name not in TREES)
        or name in ("LSSVC", "KernelRidge", "GaussianMixture", "SOM", "GTM", "Sammon")
    )
)
def test_11_a_batch_makes_no_batched_lapack_call_which_could_deadlock(subject):
    member = (
        subject.build().replace(classes=2) if subject.classifies else subject.learner,
        subject.X,
        subject.y,
        subject.ones,
        KEY,
    )
    text = fit_batch.trace(*stack([member] * 2)).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r'lapack.*num_batch_dims = "(\d)"', text)) == {"0"}


@iterative
def test_12_driving_by_hand_equals_fit(subject):
    learner, data = subject.learner, (subject.X, subject.y)
    state = learner.init(*data, sample_weight=subject.ones, key=KEY)
    step = jax.jit(lambda state, X, y: learner.step(state, X, y, sample_weight=subject.ones))
    assert state.info.status == jl.Status.RUNNING
    for _ in range(500 if subject.name in (*CREEP, "GLVQ", "Perceptron") else 20):
        state = step(state, *data)
    model = learner.finish(state, *data, sample_weight=subject.ones)
    assert model.info.converged
    assert model.info.n_iter == state.info.n_iter
    assert_close(subject.scores(model), subject.scores(subject.plain()), AGREEMENT)


def test_files_give_back_the_same_bits(subject, tmp_path):
    member = [scaled(subject.learner, 1.0), subject.X, subject.y, subject.ones, KEY]
    saved = [subject.learner, subject.plain(), fit_batch(*stack([member] * 3))]
    jl.save(tmp_path / "file", saved)
    loaded = jl.load(tmp_path / "file")
    assert jax.tree.structure(loaded) == jax.tree.structure(saved)
    assert_close(ravel_pytree(loaded[0])[0], ravel_pytree(saved[0])[0])
    for first, second in zip(loaded[1:], saved[1:], strict=True):
        assert_close(subject.scores(first), subject.scores(second))
        assert len(repr(first)) < 120


def test_files_of_every_format_still_open(subject):
    paths = list(STORED.glob(f"format-*/{subject.name}.safetensors"))
    assert paths
    for path in paths:
        learner, model, X, scores = jl.load(path)
        assert type(learner) is subject.kind
        assert_close(subject.scores(model, X), scores, 1e-4, 1e-4)
