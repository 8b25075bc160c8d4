"""Classical machine learning as pure JAX functions, with jit, vmap and grad through every fit."""

from jaxlearn import kernels, plot, solvers
from jaxlearn.compose.calibrated import Calibrated, CalibratedModel
from jaxlearn.compose.multiclass import OneVsOne, OneVsOneModel, OneVsRest, OneVsRestModel
from jaxlearn.core.iterative import State
from jaxlearn.core.module import NON_NEGATIVE, POSITIVE, REAL, setting, static
from jaxlearn.core.settings import combine, from_log, partition, to_log
from jaxlearn.core.status import ConvergenceWarning, Info, Status
from jaxlearn.svm.least_squares import LSSVC, KernelRidge
from jaxlearn.svm.one_class import OneClassModel, OneClassSVM
from jaxlearn.svm.svc import SVC, SVCModel
from jaxlearn.svm.svr import SVR, SVRModel
from jaxlearn.version_space.analytic_center import AnalyticCenterMachine
from jaxlearn.version_space.balancing_board import BalancingBoardMachine
from jaxlearn.version_space.billiard import BilliardBayesPointMachine, BilliardModel
from jaxlearn.version_space.direct import DirectBayesPointMachine, DirectSVM
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.p_center import PCenterMachine
from jaxlearn.version_space.perceptron import BayesPerceptron, KernelPerceptron
from jaxlearn.version_space.sparse import SparseSVM
from jaxlearn.version_space.voted import VotedModel

__version__ = "0.1.0"

__all__ = [
    "LSSVC",
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "SVC",
    "SVR",
    "AnalyticCenterMachine",
    "BalancingBoardMachine",
    "BayesPerceptron",
    "BilliardBayesPointMachine",
    "BilliardModel",
    "Calibrated",
    "CalibratedModel",
    "ConvergenceWarning",
    "DirectBayesPointMachine",
    "DirectSVM",
    "Info",
    "KernelPerceptron",
    "KernelRidge",
    "OneClassModel",
    "OneClassSVM",
    "OneVsOne",
    "OneVsOneModel",
    "OneVsRest",
    "OneVsRestModel",
    "PCenterMachine",
    "SVCModel",
    "SVRModel",
    "SparseSVM",
    "State",
    "Status",
    "VersionSpaceModel",
    "VotedModel",
    "combine",
    "from_log",
    "kernels",
    "partition",
    "plot",
    "setting",
    "solvers",
    "static",
    "to_log",
]
