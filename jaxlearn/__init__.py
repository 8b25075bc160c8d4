"""Classical machine learning as pure JAX functions, with jit, vmap and grad through every fit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxlearn import base, kernels, metrics, plot, solvers
from jaxlearn.baselines.categorical_bayes import CategoricalNB, CategoricalNBModel
from jaxlearn.baselines.count_bayes import BernoulliNB, CountNBModel, MultinomialNB
from jaxlearn.baselines.gaussian_bayes import GaussianNB, GaussianNBModel
from jaxlearn.baselines.neighbours import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NeighborsClassifierModel,
    NeighborsRegressorModel,
)
from jaxlearn.boosting.learner import GradientBoostingClassifier, GradientBoostingRegressor
from jaxlearn.boosting.model import BoostingClassifierModel, BoostingRegressorModel
from jaxlearn.clustering.agglomerative import AgglomerativeClustering, AgglomerativeModel
from jaxlearn.clustering.art import FuzzyART, FuzzyARTModel
from jaxlearn.clustering.centres import KMeansModel
from jaxlearn.clustering.competitive import CompetitiveLearning
from jaxlearn.clustering.kmeans import KMeans
from jaxlearn.clustering.kmedoids import KMedoids, KMedoidsModel
from jaxlearn.clustering.mixture import GaussianMixture
from jaxlearn.clustering.mixture_model import GaussianMixtureModel
from jaxlearn.compose.adaboost import AdaBoostClassifier, AdaBoostModel
from jaxlearn.compose.bagging import (
    BaggingClassifier,
    BaggingClassifierModel,
    BaggingRegressor,
    BaggingRegressorModel,
)
from jaxlearn.compose.calibrated import Calibrated, CalibratedModel
from jaxlearn.compose.multiclass import OneVsOne, OneVsOneModel, OneVsRest, OneVsRestModel
from jaxlearn.compose.pipeline import Pipeline, PipelineModel
from jaxlearn.core.iterative import State
from jaxlearn.core.module import NON_NEGATIVE, POSITIVE, REAL, setting, static
from jaxlearn.core.settings import combine, from_log, partition, to_log
from jaxlearn.core.status import ConvergenceWarning, Info, Status
from jaxlearn.files.registry import register
from jaxlearn.files.storage import load, save
from jaxlearn.maps.classical import ClassicalMDS, ClassicalMDSModel
from jaxlearn.maps.grid import Grid
from jaxlearn.maps.gtm import GTM
from jaxlearn.maps.gtm_model import GTMModel
from jaxlearn.maps.map_model import MapModel, SOMModel
from jaxlearn.maps.mds import MDS, Sammon
from jaxlearn.maps.mds_model import MDSModel
from jaxlearn.maps.pca import PCA, PCAModel
from jaxlearn.maps.soft_layer import SoftSOMLayer
from jaxlearn.maps.soft_som import SoftSOM, SoftSOMModel
from jaxlearn.maps.som import SOM
from jaxlearn.networks.custom import (
    NetworkClassifier,
    NetworkClassifierModel,
    NetworkRegressor,
    NetworkRegressorModel,
)
from jaxlearn.networks.mlp import MLPClassifier, MLPClassifierModel, MLPRegressor, MLPRegressorModel
from jaxlearn.networks.perceptron import Perceptron, PerceptronModel
from jaxlearn.networks.radial import RBFClassifierModel, RBFNetwork, RBFRegressorModel
from jaxlearn.preprocessing.encoder import EncoderModel, OneHotEncoder
from jaxlearn.preprocessing.imputer import ImputerModel, SimpleImputer
from jaxlearn.preprocessing.outliers import OutlierScreen, OutlierScreenModel
from jaxlearn.preprocessing.scalers import (
    MinMaxScaler,
    MinMaxScalerModel,
    RobustScaler,
    ScalerModel,
    StandardScaler,
    StandardScalerModel,
)
from jaxlearn.preprocessing.select import SelectKBest, SelectorModel
from jaxlearn.prototypes.artmap import FuzzyARTMAP, FuzzyARTMAPModel
from jaxlearn.prototypes.glvq import GLVQ
from jaxlearn.prototypes.lvq import LVQ
from jaxlearn.prototypes.nearest_prototype import PrototypeModel
from jaxlearn.selection.cross_validation import cross_validate
from jaxlearn.selection.grid import FitFailedWarning, GridResult, grid_search
from jaxlearn.selection.splits import train_test_split
from jaxlearn.selection.tuning import TuneResult, tune
from jaxlearn.svm.least_squares import LSSVC, KernelRidge
from jaxlearn.svm.one_class import OneClassModel, OneClassSVM
from jaxlearn.svm.svc import SVC, SVCModel
from jaxlearn.svm.svr import SVR, SVRModel
from jaxlearn.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from jaxlearn.trees.forest import (
    ForestClassifierModel,
    ForestRegressorModel,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxlearn.trees.tree import Tree
from jaxlearn.trees.tree_model import TreeClassifierModel, TreeRegressorModel
from jaxlearn.version_space.analytic_center import AnalyticCenterMachine
from jaxlearn.version_space.balancing_board import BalancingBoardMachine
from jaxlearn.version_space.billiard import BilliardBayesPointMachine, BilliardModel
from jaxlearn.version_space.direct import DirectBayesPointMachine, DirectSVM
from jaxlearn.version_space.model import VersionSpaceModel
from jaxlearn.version_space.p_center import PCenterMachine
from jaxlearn.version_space.perceptron import BayesPerceptron, KernelPerceptron
from jaxlearn.version_space.sparse import SparseSVM
from jaxlearn.version_space.voted import VotedModel

if TYPE_CHECKING:
    from jaxlearn import sklearn  # noqa: F401

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "sklearn":  # It imports scikit-learn, which is optional and slow to load.
        return import_module("jaxlearn.sklearn")
    raise AttributeError(f"module 'jaxlearn' has no attribute {name!r}")


__all__ = [
    "GLVQ",
    "GTM",
    "LSSVC",
    "LVQ",
    "MDS",
    "NON_NEGATIVE",
    "PCA",
    "POSITIVE",
    "REAL",
    "SOM",
    "SVC",
    "SVR",
    "AdaBoostClassifier",
    "AdaBoostModel",
    "AgglomerativeClustering",
    "AgglomerativeModel",
    "AnalyticCenterMachine",
    "BaggingClassifier",
    "BaggingClassifierModel",
    "BaggingRegressor",
    "BaggingRegressorModel",
    "BalancingBoardMachine",
    "BayesPerceptron",
    "BernoulliNB",
    "BilliardBayesPointMachine",
    "BilliardModel",
    "BoostingClassifierModel",
    "BoostingRegressorModel",
    "Calibrated",
    "CalibratedModel",
    "CategoricalNB",
    "CategoricalNBModel",
    "ClassicalMDS",
    "ClassicalMDSModel",
    "CompetitiveLearning",
    "ConvergenceWarning",
    "CountNBModel",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DirectBayesPointMachine",
    "DirectSVM",
    "EncoderModel",
    "FitFailedWarning",
    "ForestClassifierModel",
    "ForestRegressorModel",
    "FuzzyART",
    "FuzzyARTMAP",
    "FuzzyARTMAPModel",
    "FuzzyARTModel",
    "GTMModel",
    "GaussianMixture",
    "GaussianMixtureModel",
    "GaussianNB",
    "GaussianNBModel",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "Grid",
    "GridResult",
    "ImputerModel",
    "Info",
    "KMeans",
    "KMeansModel",
    "KMedoids",
    "KMedoidsModel",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KernelPerceptron",
    "KernelRidge",
    "MDSModel",
    "MLPClassifier",
    "MLPClassifierModel",
    "MLPRegressor",
    "MLPRegressorModel",
    "MapModel",
    "MinMaxScaler",
    "MinMaxScalerModel",
    "MultinomialNB",
    "NeighborsClassifierModel",
    "NeighborsRegressorModel",
    "NetworkClassifier",
    "NetworkClassifierModel",
    "NetworkRegressor",
    "NetworkRegressorModel",
    "OneClassModel",
    "OneClassSVM",
    "OneHotEncoder",
    "OneVsOne",
    "OneVsOneModel",
    "OneVsRest",
    "OneVsRestModel",
    "OutlierScreen",
    "OutlierScreenModel",
    "PCAModel",
    "PCenterMachine",
    "Perceptron",
    "PerceptronModel",
    "Pipeline",
    "PipelineModel",
    "PrototypeModel",
    "RBFClassifierModel",
    "RBFNetwork",
    "RBFRegressorModel",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RobustScaler",
    "SOMModel",
    "SVCModel",
    "SVRModel",
    "Sammon",
    "ScalerModel",
    "SelectKBest",
    "SelectorModel",
    "SimpleImputer",
    "SoftSOM",
    "SoftSOMLayer",
    "SoftSOMModel",
    "SparseSVM",
    "StandardScaler",
    "StandardScalerModel",
    "State",
    "Status",
    "Tree",
    "TreeClassifierModel",
    "TreeRegressorModel",
    "TuneResult",
    "VersionSpaceModel",
    "VotedModel",
    "base",
    "combine",
    "cross_validate",
    "from_log",
    "grid_search",
    "kernels",
    "load",
    "metrics",
    "partition",
    "plot",
    "register",
    "save",
    "setting",
    "solvers",
    "static",
    "to_log",
    "train_test_split",
    "tune",
]
