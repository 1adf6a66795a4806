"""Parameters and layers with their initial values, for encoders and backbones."""

import math
from itertools import pairwise

import torch
from torch import nn


def normal_parameter(*shape: int, std: float = 1e-4) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * std)


def zero_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def uniform_parameter(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def xavier_parameter(*shape: int) -> nn.Parameter:
    """Xavier uniform over the last two dimensions."""
    return uniform_parameter(*shape, bound=math.sqrt(6 / (shape[-1] + shape[-2])))


def linear_layer(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A linear layer with Xavier normal weights and a bias of zero."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_normal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def relu_network(sizes: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers between consecutive `sizes`, each followed by ReLU."""
    network = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        network.append(linear_layer(inputs, outputs))
        network.append(nn.ReLU())
        if dropout:
            network.append(nn.Dropout(dropout))
    return network
