"""The predictor of the network families. A linear model and an SVM have one layer, and an MLP has several."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .scaling import Scaling
from .transform import FloatArray

Layer = tuple[FloatArray, FloatArray]
"""A matrix with a row for each input, and the biases."""


def sigmoid(values: FloatArray) -> FloatArray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


ACTIVATIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
}


def run_forward_pass(layers: Sequence[Layer], activation: str, inputs: FloatArray) -> list[FloatArray]:
    """Return the inputs, followed by each layer's outputs. The last layer has no activation."""
    layer_outputs = [inputs]
    for depth, (weights, biases) in enumerate(layers, 1):
        output = layer_outputs[-1] @ weights
        output += biases
        layer_outputs.append(output if depth == len(layers) else ACTIVATIONS[activation](output))
    return layer_outputs


def to_probabilities(outputs: FloatArray) -> FloatArray:
    """Apply a sigmoid to a single output column, or a softmax to several."""
    if outputs.shape[1] == 1:
        return sigmoid(outputs)
    exponentials = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Network:
    """Dense layers on scaled inputs. If `classifies` is set, the outputs become probabilities."""

    scaling: Scaling
    layers: Sequence[Layer]
    activation: str
    classifies: bool

    requirements = ()

    def __call__(self, matrix: FloatArray) -> FloatArray:
        blocks = [
            run_forward_pass(self.layers, self.activation, inputs)[-1]
            for _, inputs in self.scaling.iter_blocks(matrix)
        ]
        outputs = to_probabilities(np.concatenate(blocks)) if self.classifies else np.concatenate(blocks)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def to_text(self) -> str:
        layers = [[array.tolist() for array in layer] for layer in self.layers]
        return json.dumps([self.scaling.inputs, layers, self.activation, self.classifies])

    @classmethod
    def from_text(cls, text: str) -> Self:
        inputs, layers, activation, classifies = json.loads(text)
        arrays = [(np.array(weights), np.array(biases)) for weights, biases in layers]
        return cls(Scaling.from_rows(inputs), arrays, activation, classifies)
