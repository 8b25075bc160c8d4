"""What a learner of your own builds on. docs/extending.md has an example."""

from jaxlearn.core.data import Data
from jaxlearn.core.learner import Learner
from jaxlearn.core.model import ClassifierModel, RegressorModel, TransformerModel
from jaxlearn.core.supervised import Classifier, Regressor
from jaxlearn.core.transformer import Transformer, closed_form

__all__ = [
    "Classifier",
    "ClassifierModel",
    "Data",
    "Learner",
    "Regressor",
    "RegressorModel",
    "Transformer",
    "TransformerModel",
    "closed_form",
]
