"""The support vector machines against scikit-learn and scikit-learn-intelex."""

import importlib.util
from functools import partial
from statistics import geometric_mean

import jax
import numpy as np

import jaxlearn as jl
from benchmarks.datasets import CLASSIFICATION, split
from benchmarks.harness import OURS, Case

SKLEARN, INTELEX = "scikit-learn", "intelex"
LARGE = ("magic", "letter", "shuttle", "fashion", "adult")
JUDGED_ROWS = 2000


def _peers(name, skip=()):
    modules = {SKLEARN: "sklearn", INTELEX: "sklearnex"}
    return {
        peer: getattr(importlib.import_module(f"{module}.svm"), name)
        for peer, module in modules.items()
        if peer not in skip and importlib.util.find_spec(module)
    }


def _score(predicted, y):
    predicted = np.asarray(predicted)
    if y.dtype.kind == "f":
        return f"R² {1 - np.mean((predicted - y) ** 2) / y.var():.4f}"
    return f"{np.mean(predicted == y):.2%}"


def _held_out(X, y):
    return lambda _, model: _score(model.predict(X[:JUDGED_ROWS]), y[:JUDGED_ROWS])


def _machine(y):
    return "SVR" if y.dtype.kind == "f" else "SVC"


def fit(data, C, limit=None, skip=()):
    X, y, X_test, y_test = split(data, limit)
    learners = {OURS: getattr(jl, _machine(y))} | _peers(_machine(y), skip)
    calls = {name: partial(make(C=C).fit, X, y) for name, make in learners.items()}
    return calls, _held_out(X_test, y_test)


def predict(data):
    calls, _ = fit(data, 1.0, skip=(SKLEARN,) if importlib.util.find_spec("sklearnex") else ())
    *_, X_test, y_test = split(data, None)
    calls = {name: partial(call().predict, X_test) for name, call in calls.items()}
    return calls, lambda _, predicted: _score(predicted, y_test)


def many_fits():
    """1,000 fits of 162 Heart rows, each on its own random subset."""
    X, y, X_test, y_test = split("heart")
    rng = np.random.default_rng(0)
    rows = np.array([rng.permutation(len(X))[:162] for _ in range(1000)])
    Xs, ys, peer = X[rows], y[rows], _peers("SVC", (INTELEX,))[SKLEARN]
    calls = {
        OURS: partial(jax.jit(jax.vmap(jl.SVC(classes=(-1, 1)).fit)), Xs, ys),
        SKLEARN: lambda: [peer().fit(*pair) for pair in zip(Xs, ys, strict=True)],
    }

    def judge(name, models):
        predicted = models.predict(X_test) if name == OURS else [m.predict(X_test) for m in models]
        return _score(predicted, y_test)

    return calls, judge


def gradient(data, C):
    """The held-out loss and its gradient in C and a gamma for each feature, against a plain fit."""
    X, y, X_test, y_test = split(data)
    machine = _machine(y)
    learner = getattr(jl, machine)(jl.kernels.RBF(np.full(X.shape[1], 1 / X.shape[1])), C)

    def loss(learner, X, X_test):
        model = learner.fit(X, y)
        if machine == "SVR":
            return ((model.predict(X_test) - y_test) ** 2).mean()
        scores = model.decision_function(X_test)
        if scores.ndim == 1:
            return jax.nn.softplus(-(2 * y_test - 1) * scores).mean()
        return -jax.nn.log_softmax(scores)[np.arange(len(y_test)), y_test].mean()

    calls = {
        OURS: partial(jax.jit(jax.value_and_grad(loss)), learner, X, X_test),
        f"{OURS}, plain fit": partial(learner.fit, X, y),
    }
    return (
        calls,
        lambda name, out: (
            f"loss {out[0]:.4f}" if name == OURS else "converged" * bool(out.info.converged)
        ),
    )


def under_jit(data, traced_labels):
    X, y, *_ = split(data)
    calls, judge = fit(data, 1.0)
    svc = jl.SVC(classes=int(y.max()) + 1)
    if traced_labels:
        return calls | {OURS: partial(jax.jit(svc.fit), X, y)}, judge
    return calls | {OURS: partial(jax.jit(lambda X: svc.fit(X, y)), X)}, judge


def other(name, data, limit):
    from sklearn import calibration, kernel_ridge, multiclass, svm

    X, y, X_test, y_test = split(data, limit)
    ridge = kernel_ridge.KernelRidge(kernel="rbf", gamma=1 / (X.shape[1] * X.var()))
    ours, peer = {
        "OneClassSVM": (jl.OneClassSVM(), svm.OneClassSVM()),
        "KernelRidge": (jl.KernelRidge(jl.kernels.RBF()), ridge),
        "LSSVC": (jl.LSSVC(), ridge),
        "Linear SVC": (jl.SVC(jl.kernels.Linear()), svm.SVC(kernel="linear")),
        "Polynomial SVC": (jl.SVC(jl.kernels.Polynomial()), svm.SVC(kernel="poly")),
        "OneVsOne": (jl.OneVsOne(jl.SVC()), multiclass.OneVsOneClassifier(svm.SVC())),
        "OneVsRest": (jl.OneVsRest(jl.SVC()), multiclass.OneVsRestClassifier(svm.SVC())),
        "Calibrated": (
            jl.Calibrated(jl.SVC()),
            calibration.CalibratedClassifierCV(svm.SVC(), ensemble=False),
        ),
    }[name]

    def judge(contestant, model):
        predicted = np.asarray(model.predict(X_test[:JUDGED_ROWS]))
        if name == "OneClassSVM":
            return f"{np.mean(predicted > 0):.2%} inside"
        if name == "LSSVC" and contestant == SKLEARN:  # The same system, less its bias.
            predicted = predicted > 0.5
        return _score(predicted, y_test[:JUDGED_ROWS])

    return {OURS: partial(ours.fit, X, y), SKLEARN: partial(peer.fit, X, y)}, judge


def cases():
    for data in (*CLASSIFICATION, "california"):
        for C in (1.0, 10.0):
            yield Case("fit", f"{data}, C={C:g}", partial(fit, data, C), cold=C == 1)
    for data in (*CLASSIFICATION, "california"):
        yield Case("predict", data, partial(predict, data))
    yield Case("vmap", "1,000 fits of Heart", many_fits)
    for data in ("banana", "spambase", "satellite", "magic", "adult", "california"):
        yield Case("grad", data, partial(gradient, data, 1.0))
    for data in ("magic", "letter"):
        yield Case("jit", f"{data}, y constant", partial(under_jit, data, False))
        yield Case("jit", f"{data}, y traced", partial(under_jit, data, True))
    yield Case("sizes", "magic, 200 rows", partial(fit, "magic", 1.0, 200), cold=True)
    for data in ("digits", "synthetic-2000x20", "synthetic-20000x8", "synthetic-6000x500"):
        yield Case("sizes", data, partial(fit, data, 1.0))
    for data in ("synthetic-100000x8", "synthetic-200000x8"):
        yield Case("sizes", data, partial(fit, data, 1.0, skip=(SKLEARN,)), cold=True)
    for name, data, limit in (
        ("OneClassSVM", "magic", None),
        ("KernelRidge", "california", 2000),
        ("KernelRidge", "california", 10000),
        ("LSSVC", "spambase", None),
        ("Linear SVC", "spambase", None),
        ("Polynomial SVC", "magic", None),
        ("OneVsOne", "satellite", None),
        ("OneVsRest", "satellite", None),
        ("Calibrated", "spambase", None),
    ):
        label = f"{name}, {data}" + (f", {limit} rows" if limit else "")
        yield Case("others", label, partial(other, name, data, limit))


def summarise(results):
    """Each target beside its measured figure."""

    def rows(table, names):
        return [r for r in results if r.case.table == table and r.case.name.startswith(names)]

    def mean(chosen, peer=None):
        return chosen and geometric_mean(result.speedup(peer) for result in chosen)

    fits, svr = rows("fit", CLASSIFICATION), rows("fit", "california")
    gradients = [1 / result.speedup() for result in rows("grad", "")]
    compiling = [r.first_call - r.seconds[OURS] for r in fits + svr if r.first_call]
    return {
        ("SVC.fit against the faster of scikit-learn and intelex", "2"): mean(fits),
        ("SVC.fit against scikit-learn, large sets", "10"): mean(rows("fit", LARGE), SKLEARN),
        ("SVC.fit against scikit-learn, worst set", "1"): min(
            (result.speedup(SKLEARN) for result in fits), default=None
        ),
        ("SVR.fit against the faster peer", "2"): mean(svr),
        ("SVR.fit against scikit-learn", "10"): mean(svr, SKLEARN),
        ("SVC.predict against intelex", "2"): mean(rows("predict", "")),
        ("1,000 small SVC fits in one vmap against a scikit-learn loop", "5"): mean(
            rows("vmap", "")
        ),
        ("An SVM's loss and gradient, in fits, worst set", "at most 3"): max(
            gradients, default=None
        ),
        ("An SVM's compilation in seconds, worst set", "at most 2"): max(compiling, default=None),
        ("Peak GB at 100,000 rows", "under 2"): max(
            (result.peak_gb for result in rows("sizes", "synthetic-100000")), default=None
        ),
    }
