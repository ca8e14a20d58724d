"""Layers, distributions and optimisers, written once as functions of `covey.array`."""

from covey.nn import initializers
from covey.nn.distributions import (
    FORBIDDEN,
    MASKED,
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    SquashedGaussian,
    masked,
    pick,
)
from covey.nn.layers import (
    ACTIVATIONS,
    Attention,
    BatchNorm,
    Conv2d,
    Dense,
    Embedding,
    LayerNorm,
    NoisyDense,
    Residual,
    dropout,
)
from covey.nn.losses import huber, tanh_cross_entropy
from covey.nn.mlp import MLP, Network
from covey.nn.module import Module
from covey.nn.optimizers import Adam, clipping_scale
from covey.nn.recurrent import GRU, LSTM, MinGRU, scan
from covey.nn.sets import Sets
from covey.nn.traces import Trace, current_trace, latest, normal, tracing, training, uniform, update

__all__ = [
    "ACTIVATIONS",
    "FORBIDDEN",
    "GRU",
    "LSTM",
    "MASKED",
    "MLP",
    "Adam",
    "Attention",
    "BatchNorm",
    "Categorical",
    "Conv2d",
    "Dense",
    "Distribution",
    "Embedding",
    "Gaussian",
    "Joint",
    "LayerNorm",
    "MinGRU",
    "Module",
    "Network",
    "NoisyDense",
    "Residual",
    "Sets",
    "SquashedGaussian",
    "Trace",
    "clipping_scale",
    "current_trace",
    "dropout",
    "huber",
    "initializers",
    "latest",
    "masked",
    "normal",
    "pick",
    "scan",
    "tanh_cross_entropy",
    "tracing",
    "training",
    "uniform",
    "update",
]
