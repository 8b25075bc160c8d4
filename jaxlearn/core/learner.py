"""The base classes of learners: from the user's arguments to a compiled fit, and back."""

import abc
import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Generic, NamedTuple, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxlearn.core.data import Data, screen, screened_rows
from jaxlearn.core.inputs import Names, as_matrix, as_weights, column_names, require_finite
from jaxlearn.core.labels import Labels, as_classes, encode_labels
from jaxlearn.core.model import Model
from jaxlearn.core.module import (
    NON_NEGATIVE,
    Keyword,
    Module,
    Setting,
    cast_floats,
    is_traced,
    setting,
    static,
)
from jaxlearn.core.settings import require_valid_settings, settings_are_valid
from jaxlearn.core.status import Status, flag, report, worst

Fitted = TypeVar("Fitted", bound=Model)


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the host knows about training data and compiled code has no need of."""

    names: Names = None
    labels: Labels | None = None
    pair_size: int = 0


class Call(NamedTuple):
    """The arguments of a public call, made ready to compile."""

    learner: Any
    data: Data
    schema: Schema


class Learner(Module, Generic[Fitted]):
    """Settings, and a pure ``fit`` that returns a model.

    A subclass writes `_fit` on screened data. Input handling, compilation, statuses and errors
    come from here.
    """

    @abc.abstractmethod
    def _fit(self, data: Data, key: PRNGKeyArray | None, fault: Int[Array, ""]) -> Fitted:
        """Fit under a trace. `fault` is the status of the input; on a failure, do little work."""

    def _resolve(self, X: Float[Array, "n d"], weight: Float[Array, " n"]) -> Self:
        return self

    @property
    def _is_precomputed(self) -> bool:
        """Whether X has a column for each training row, so that rows cannot be left out."""
        return False

    def _read(self, X: Any, y: Any, weight: Any, known: Schema) -> Call:
        """Take in `y`. An unsupervised learner ignores it."""
        return Call(self, Data(X, None, weight), known)

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, key: PRNGKeyArray | None = None
    ) -> Fitted:
        """Train on the rows of `X` and return the model.

        Args:
            X: An array, nested lists or a data frame, with shape (rows, features).
            y: Labels or targets.
            sample_weight: Weight 0 is an absent row, and weight 2 a repeated one.
            key: A JAX random key. Learners that are not random ignore it.

        Raises:
            ValueError: For bad input, in a plain call. Under a trace, ``model.info`` says so.
        """
        call = self._call(X, y, sample_weight)
        return present(fit_traced(call.learner, call.data, key), call)

    def resolve(self, X: Any, sample_weight: Any = None) -> Self:
        """A copy in which the defaults that depend on data, such as gamma's, are leaves."""
        return self._resolve(*screened_rows(X, sample_weight, self._is_precomputed))

    def _call(self, X: Any, y: Any, sample_weight: Any, known: Schema | None = None) -> Call:
        known = known or Schema(column_names(X))
        X = as_matrix(X, names=known.names, training=True)
        call = self._read(X, y, as_weights(sample_weight, X), known)
        return call._replace(learner=cast_floats(call.learner, X.dtype))

    def _admit(self, data: Data) -> tuple[Self, Data, Int[Array, ""]]:
        """The resolved learner, the screened data, and the status of both."""
        data, fault = screen(data, self._is_precomputed)
        resolved = self._resolve(data.X, data.weight)
        return (
            resolved,
            data,
            worst(
                fault,
                flag(Status.BAD_SETTING, ~settings_are_valid(self)),
                flag(Status.OVERFLOW, ~settings_are_valid(resolved)),
            ),
        )

    def predict(self, *_: Any) -> NoReturn:
        """A learner holds only settings. The model that ``fit`` returns makes the predictions."""
        raise TypeError(
            f"{type(self).__name__} is a learner and stays unchanged: fit returns the model. "
            "Write model = learner.fit(X, y), and then use model."
        )

    decision_function = predict_proba = predict_index = predict


def require_key(key: PRNGKeyArray | None, learner: Learner) -> PRNGKeyArray:
    """The key of a learner that is random."""
    if key is None:
        raise ValueError(
            f"{type(learner).__name__} is random and needs a key: fit(X, y, key=jax.random.key(0))."
        )
    return key


@jax.jit
def fit_traced(learner: Learner[Fitted], data: Data, key: PRNGKeyArray | None) -> Fitted:
    """The whole fit as one pure function, which is also how a wrapper fits its parts."""
    learner, data, fault = learner._admit(data)
    return stamp(learner._fit(data, key, fault), fault, data.X.shape[1])


def stamp(model: Fitted, fault: Int[Array, ""], n_features: int) -> Fitted:
    """Record in `model` the status and the width of its input."""
    info = model.info.replace(status=worst(model.info.status, fault))
    return model.replace(info=info, n_features_in=n_features)


def explain(status: Int[Array, ""], call: Call, stacklevel: int) -> None:
    """Raise or warn for a concrete status, naming the setting or the column where it can."""
    code = int(status)
    if code == Status.BAD_SETTING:
        require_valid_settings(call.learner)
    if code in (Status.NAN_IN_X, Status.INFINITY_IN_X):
        used = np.asarray(call.data.weight) > 0
        require_finite(np.asarray(call.data.X)[used], "X", call.schema.names)
    report(status, stacklevel + 1)


def present(model: Fitted, call: Call) -> Fitted:
    """Give the model the user's names and labels. In a plain call, also report and trim it."""
    labels = {} if call.schema.labels is None else {"labels": call.schema.labels}
    model = model.replace(feature_names_in=call.schema.names, **labels)
    if is_traced(model):
        return model
    explain(model.info.status, call, stacklevel=4)  # Equinox adds a frame to each method.
    return model._trimmed()


class Classifier(Learner[Fitted]):
    """A learner of labels.

    Attributes:
        classes: The labels in order, or a count that means 0…k-1. Needed when y is traced.
        class_weight: Factors for the rows' weights: a dict by label, one number for each class,
            or "balanced" to give every class the same total.
    """

    _: KW_ONLY
    classes: Any = static(default=None, converter=as_classes)
    class_weight: Setting = setting(
        None,
        NON_NEGATIVE,
        trainable=False,
        scalar=False,
        by_label=True,
        keywords={"balanced": "balanced"},
    )

    def _read(self, X: Any, y: Any, weight: Any, known: Schema) -> Call:
        index, labels = encode_labels(y, len(X), known.labels or self._declared_classes())
        data = Data.labelled(X, index, weight, len(labels.values), self._few_rows)
        data = data.replace(pair_size=known.pair_size or data.pair_size)
        return Call(self._on_indices(labels), data, Schema(known.names, labels, data.pair_size))

    @property
    def _few_rows(self) -> int:
        """Up to this many rows, padding each pair of classes to all of them costs little."""
        return 1024

    def _declared_classes(self) -> tuple[Any, ...] | None:
        return self.classes

    def _on_indices(self, labels: Labels) -> Self:
        """A copy that speaks of classes by position, so that one program serves any labels."""
        weights = self.class_weight
        if isinstance(weights, Mapping):
            if unknown := [label for label in weights if label not in labels.values]:
                raise ValueError(f"class_weight names {unknown}, which are not classes of y.")
            weights = [weights.get(label, 1.0) for label in labels.values]
        elif not isinstance(weights, Keyword | None) and np.shape(weights) != (len(labels.values),):
            raise ValueError(
                f"class_weight has shape {np.shape(weights)}, but there are "
                f"{len(labels.values)} classes."
            )
        unchanged = self.classes is None and weights is self.class_weight
        return self if unchanged else self.replace(classes=None, class_weight=weights)

    def _admit(self, data: Data) -> tuple[Self, Data, Int[Array, ""]]:
        learner, data, fault = super()._admit(data)
        factors = self.class_weight
        if factors is None:
            return learner, data, fault
        if isinstance(factors, Keyword):
            totals = data.class_totals
            factors = jnp.sum(totals) / (jnp.sum(totals > 0) * jnp.where(totals > 0, totals, 1))
        data = data.replace(weight=data.weight * factors[data.y])
        return (
            learner,
            data,
            worst(fault, flag(Status.ONE_CLASS, jnp.sum(data.class_totals > 0) < 2)),
        )
