"""Networks against scikit-learn, for the same layers, batches and epochs."""

import warnings
from functools import partial
from statistics import geometric_mean

import equinox as eqx
import jax
from sklearn import linear_model, neural_network, svm

import jaxlearn as jl
from benchmarks.datasets import held_out_score, split
from benchmarks.harness import OURS, Case

SKLEARN, KEY = "scikit-learn", jax.random.key(0)
SETS = ("letter", "satellite", "fashion", "california")
UNSEEN = ("heart", "digits", "adult")
EPOCHS = {"max_iter": 30, "n_iter_no_change": 30}


def _quietly(fit, *data, **options):
    with warnings.catch_warnings(action="ignore"):  # Both stop at the cap.
        return fit(*data, **options)


def _beside(data, ours, peer):
    X, y, *held_out = split(data)
    calls = {
        OURS: partial(_quietly, ours.fit, X, y, key=KEY),
        SKLEARN: partial(_quietly, peer.fit, X, y),
    }
    return calls, lambda _, model: f"{held_out_score(model, *held_out):.3f}"


def mlp(data):
    name = "MLPRegressor" if data == "california" else "MLPClassifier"
    return _beside(
        data, getattr(jl, name)(**EPOCHS), getattr(neural_network, name)(random_state=0, **EPOCHS)
    )


def custom(name, data, sizes):
    peer = getattr(neural_network, name.replace("Network", "MLP"))(random_state=0, **EPOCHS)
    return _beside(data, getattr(jl, name)(eqx.nn.MLP(*sizes, 100, 1, key=KEY), **EPOCHS), peer)


def other(name):
    if name == "Perceptron":
        return _beside("magic", jl.Perceptron(), linear_model.Perceptron())
    return _beside("satellite", jl.RBFNetwork(200), svm.SVC())


def cases():
    for data in SETS + UNSEEN:
        yield Case("MLP", data, partial(mlp, data), cold=data == "letter", pause=0.2)
    for name, *arguments in (
        ("NetworkClassifier", "letter", (16, 26)),
        ("NetworkRegressor", "california", (8, 1)),
    ):
        yield Case(
            "others", f"{name}, {arguments[0]}", partial(custom, name, *arguments), pause=0.2
        )
    yield Case("others", "Perceptron, magic", partial(other, "Perceptron"))
    yield Case("others", "RBFNetwork against SVC, satellite", partial(other, "RBFNetwork"))


def summarise(results):
    """Each target beside its measured figure."""
    ratios = [r.speedup() for r in results if r.case.table == "MLP" and r.case.name in SETS]
    return {("The MLP against scikit-learn", "3"): ratios and geometric_mean(ratios)}
