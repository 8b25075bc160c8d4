"""Trees and their ensembles against scikit-learn, on all cores, intelex and LightGBM."""

import importlib.util
from functools import partial
from statistics import geometric_mean

import jax
from sklearn import ensemble, tree

import jaxlearn as jl
from benchmarks.datasets import held_out_score, score_of, split
from benchmarks.harness import OURS, Case

SKLEARN, LIGHTGBM, KEY = "scikit-learn", "LightGBM", jax.random.key(0)
SETS = ("magic", "spambase", "adult", "letter", "satellite", "california")
UNSEEN = ("heart", "digits", "shuttle")


def _fits(forest, data):
    X, y, X_test, y_test = split(data)
    is_real = y.dtype.kind == "f"
    if forest:
        name = "RandomForestRegressor" if is_real else "RandomForestClassifier"
        peers = {SKLEARN: getattr(ensemble, name)(n_jobs=-1, random_state=0)}
        if importlib.util.find_spec("sklearnex"):
            peers["intelex"] = getattr(importlib.import_module("sklearnex.ensemble"), name)(
                random_state=0
            )
    else:
        name = "DecisionTreeRegressor" if is_real else "DecisionTreeClassifier"
        peers = {SKLEARN: getattr(tree, name)(random_state=0)}
    calls = {OURS: partial(getattr(jl, name)().fit, X, y, key=KEY)}
    calls |= {own: partial(peer.fit, X, y) for own, peer in peers.items()}
    return calls, X_test, partial(score_of, y_test)


def fit(forest, data):
    calls, X, score = _fits(forest, data)
    return calls, lambda _, model: f"{score(model.predict(X)):.3f}"


def committee(name, data):
    X, y, X_test, y_test = split(data)
    peer = getattr(ensemble, name)(random_state=0, **{"n_jobs": -1} if "Bagging" in name else {})
    calls = {
        OURS: partial(getattr(jl, name)().fit, X, y, key=KEY),
        SKLEARN: partial(peer.fit, X, y),
    }
    return calls, lambda _, model: f"{held_out_score(model, X_test, y_test):.3f}"


def boost(data):
    """Without early stopping, so that all grow the same number of trees."""
    import lightgbm

    X, y, X_test, y_test = split(data)
    is_real = y.dtype.kind == "f"
    name = "GradientBoostingRegressor" if is_real else "GradientBoostingClassifier"
    peers = {
        LIGHTGBM: (lightgbm.LGBMRegressor if is_real else lightgbm.LGBMClassifier)(verbose=-1),
        SKLEARN: getattr(ensemble, f"Hist{name}")(early_stopping=False),
    }
    calls = {OURS: partial(getattr(jl, name)(early_stopping=False).fit, X, y)}
    calls |= {own: partial(peer.fit, X, y) for own, peer in peers.items()}
    return calls, lambda _, model: f"{held_out_score(model, X_test, y_test):.3f}"


def predict(data):
    fits, X, score = _fits(True, data)
    calls = {name: partial(own().predict, X) for name, own in fits.items()}
    return calls, lambda _, found: f"{score(found):.3f}"


def large(learner):
    X, y, *_ = split("synthetic-500000x16")
    return {OURS: partial(learner.fit, X, y, key=KEY)}, lambda *_: ""


def cases():
    for table, build in (
        ("one tree", partial(fit, False)),
        ("forest", partial(fit, True)),
        ("forest, predict", predict),
    ):
        for data in SETS + UNSEEN:
            yield Case(
                table, data, partial(build, data), cold=data == "magic" and build is not predict
            )
    for data in SETS + UNSEEN:
        yield Case("boosting", data, partial(boost, data), cold=data == "magic", pause=0.2)
    for name, data in (
        ("AdaBoostClassifier", "magic"),
        ("AdaBoostClassifier", "spambase"),
        ("BaggingClassifier", "satellite"),
        ("BaggingRegressor", "california"),
    ):
        yield Case("others", f"{name}, {data}", partial(committee, name, data))
    yield Case("500,000 rows", "forest", partial(large, jl.RandomForestClassifier()), cold=True)
    yield Case(
        "500,000 rows", "boosting", partial(large, jl.GradientBoostingClassifier()), cold=True
    )


def summarise(results):
    """Each target beside its measured figure."""

    def mean(table, peer=SKLEARN):
        ratios = [r.speedup(peer) for r in results if r.case.table == table and r.case.name in SETS]
        return ratios and geometric_mean(ratios)

    peaks = [result.peak_gb for result in results if result.case.table == "500,000 rows"]
    cold = [r for r in results if r.first_call and r.case.name == "magic"]
    return {
        ("One tree against scikit-learn", "1"): mean("one tree"),
        ("A forest's fit against scikit-learn", "2"): mean("forest"),
        ("A forest's predictions against scikit-learn", "2"): mean("forest, predict"),
        ("Boosting against LightGBM", "1"): mean("boosting", LIGHTGBM),
        ("500,000 rows, peak GB", "under 4"): max(peaks, default=None),
        ("Compilation on magic in seconds, worst", "under 5"): max(
            (result.first_call - result.seconds[OURS] for result in cold), default=None
        ),
    }
