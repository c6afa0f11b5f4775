"""Trains the demo's digit classifier, and writes it to digits/ as a graph with held-out images.

The data is E. Alpaydin's "Optical Recognition of Handwritten Digits" (1998), from the UCI Machine
Learning Repository, as scikit-learn ships it: 1,797 labelled images of 8x8 pixels.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[np.floating[Any]]
Labels = NDArray[np.integer[Any]]

SEED = 0
HELD_OUT = 360
EPOCHS = 40
BATCH = 32
LEARNING_RATE = 0.05
MOMENTUM = 0.9
NOISE = 0.1


class Parameter:
    """An array that descends its gradients, with momentum."""

    def __init__(self, value: Array) -> None:
        self.value = value.astype(np.float32)
        self.velocity: Array = np.zeros_like(self.value)

    def descend(self, gradient: Array, rate: float) -> None:
        self.velocity = MOMENTUM * self.velocity + gradient.reshape(self.value.shape)
        self.value -= rate * self.velocity


class Dense:
    """x @ weights.T + bias, where each row of the weights may have any shape."""

    def __init__(self, shape: tuple[int, ...], random: np.random.Generator) -> None:
        self.weights = Parameter(random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape))
        self.bias = Parameter(np.zeros(shape[0]))

    @property
    def matrix(self) -> Array:
        return self.weights.value.reshape(len(self.bias.value), -1)

    def forward(self, x: Array) -> Array:
        self.input_shape = x.shape
        self.rows = x.reshape(-1, self.matrix.shape[1])
        return self.rows @ self.matrix.T + self.bias.value

    def backward(self, gradient: Array, rate: float) -> Array:
        """Takes one step, and returns the gradient of the last input."""
        gradient = gradient.reshape(len(self.rows), -1)
        upstream = gradient @ self.matrix
        self.weights.descend(gradient.T @ self.rows, rate)
        self.bias.descend(gradient.sum(axis=0), rate)
        return upstream.reshape(self.input_shape)


class ConvRelu(Dense):
    """A 3x3 NHWC convolution with one pixel of padding, as a dense layer on windows, and a ReLU."""

    def __init__(self, channels: int, filters: int, stride: int, random: np.random.Generator):
        super().__init__((filters, 3, 3, channels), random)
        self.stride = stride

    def forward(self, x: Array) -> Array:
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        self.padded_shape = padded.shape
        windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
        windows = np.moveaxis(windows[:, :: self.stride, :: self.stride], 3, -1)
        self.result = np.maximum(super().forward(windows), 0).reshape(*windows.shape[:3], -1)
        return self.result

    def backward(self, gradient: Array, rate: float) -> Array:
        windows = super().backward(gradient * (self.result > 0), rate)
        padded = np.zeros(self.padded_shape, np.float32)
        height, width = windows.shape[1:3]
        for y, x in np.ndindex(3, 3):
            taps = padded[:, y :: self.stride, x :: self.stride][:, :height, :width]
            taps += windows[:, :, :, y, x]
        return padded[:, 1:-1, 1:-1]


@dataclass
class Model:
    conv1: ConvRelu
    conv2: ConvRelu
    logits: Dense

    def forward(self, images: Array) -> Array:
        return self.logits.forward(self.conv2.forward(self.conv1.forward(images)))

    def step(self, images: Array, labels: Labels, rate: float) -> None:
        """Descends the mean cross-entropy of a batch."""
        logits = self.forward(images)
        gradient = np.exp(logits - logits.max(axis=1, keepdims=True))
        gradient /= gradient.sum(axis=1, keepdims=True)
        gradient[np.arange(len(labels)), labels] -= 1
        gradient /= len(labels)
        for layer in (self.logits, self.conv2, self.conv1):
            gradient = layer.backward(gradient, rate)

    def constants(self) -> dict[str, Array]:
        return {
            f"{name}_{part}": getattr(layer, part).value
            for name, layer in vars(self).items()
            for part in ("weights", "bias")
        }

    def graph(self) -> dict[str, list[Any]]:
        """The model as a fuseline.v1.Graph, in protobuf's JSON mapping."""

        def layer(name: str, x: str) -> dict[str, Any]:
            return {"name": name, "inputs": [x, f"{name}_weights", f"{name}_bias"]}

        def window(conv: ConvRelu) -> dict[str, Any]:
            return {"stride": [conv.stride] * 2, "pad": [1] * 4}

        return {
            "inputs": [{"name": "images", "dtype": "F32", "shape": [-1, 8, 8, 1]}],
            "constants": [{"name": name, "file": f"{name}.npy"} for name in self.constants()],
            "nodes": [
                layer("conv1", "images") | {"conv2d": window(self.conv1)},
                {"name": "relu1", "inputs": ["conv1"], "relu": {}},
                layer("conv2", "relu1") | {"conv2d": window(self.conv2)},
                {"name": "relu2", "inputs": ["conv2"], "relu": {}},
                {"name": "features", "inputs": ["relu2"], "reshape": {"shape": [0, -1]}},
                layer("logits", "features") | {"gemm": {"transpose_b": True}},
            ],
            "outputs": ["logits"],
        }


def train(images: Array, labels: Labels, random: np.random.Generator) -> Model:
    model = Model(ConvRelu(1, 16, 1, random), ConvRelu(16, 32, 2, random), Dense((10, 512), random))
    for epoch in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            noise = NOISE * random.standard_normal(images[batch].shape, np.float32)
            model.step(images[batch] + noise, labels[batch], LEARNING_RATE * (1 - epoch / EPOCHS))
    return model


def one_item_a_line(graph: dict[str, list[Any]]) -> str:
    fields = (
        f'  "{name}": [\n    ' + ",\n    ".join(map(json.dumps, items)) + "\n  ]"
        for name, items in graph.items()
    )
    return "{\n" + ",\n".join(fields) + "\n}\n"


def main() -> None:
    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype(np.float32)
    labels = digits.target.astype(np.uint8)
    random = np.random.default_rng(SEED)
    held_out, training = np.split(random.permutation(len(images)), [HELD_OUT])

    model = train(images[training], labels[training], random)
    accuracy = np.mean(model.forward(images[held_out]).argmax(axis=1) == labels[held_out])
    print(f"accuracy on {HELD_OUT} held-out images: {accuracy:.1%}")

    folder = Path(__file__).parent / "digits"
    folder.mkdir(exist_ok=True)
    (folder / "graph.json").write_text(one_item_a_line(model.graph()))
    arrays = model.constants() | {"images": images[held_out], "labels": labels[held_out]}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


if __name__ == "__main__":
    main()
