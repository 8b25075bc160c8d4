"""Kernels. ``kernel(X, Z)`` is the matrix; ``+`` and ``*`` combine kernels and numbers."""

from jaxlearn.kernels.approximate import Nystroem, RandomFourier
from jaxlearn.kernels.base import Constant, Kernel, Product, Sum
from jaxlearn.kernels.dot_product import Linear, Polynomial, Sigmoid
from jaxlearn.kernels.feature_map import FeatureMap
from jaxlearn.kernels.mercer import MercerCheck, check_mercer
from jaxlearn.kernels.precomputed import Precomputed
from jaxlearn.kernels.stationary import RBF, Laplacian, Matern

__all__ = [
    "RBF",
    "Constant",
    "FeatureMap",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "MercerCheck",
    "Nystroem",
    "Polynomial",
    "Precomputed",
    "Product",
    "RandomFourier",
    "Sigmoid",
    "Sum",
    "check_mercer",
]
