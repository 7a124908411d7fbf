"""Dense ReLU networks: one forward pass for torch and NumPy, and their training, which alone needs torch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from twin.series import Rows

Optimizer = Literal["sgd", "adam"]
Weights = Mapping[str, Any]  # of arrays or of tensors

ADAM_RATE = 0.01
_PLAIN = {"weight_decay": 0.0, "maximize": False, "fused": True}
_SGD = _PLAIN | {"momentum": 0.0, "dampening": 0.0, "nesterov": False}
_ADAM = _PLAIN | {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False}


@dataclass(frozen=True)
class Design:
    layers: int  # hidden ones
    width: int
    samples: int
    batch: int
    epochs: int
    sgd_rate: float


def shapes(inputs: int, layers: int, width: int, outputs: int) -> dict[str, tuple[int, ...]]:
    inner = {"inner": (layers - 1, width, width)} if layers > 1 else {}
    matrices = {"first": (inputs, width), **inner, "last": (width, outputs)}
    return matrices | {f"{name}_bias": (*shape[:-2], shape[-1]) for name, shape in matrices.items()}


def forward(
    weights: Weights,
    inputs: Any,
    dense: Callable[..., Any] = lambda bias, values, matrix: values @ matrix + bias,
    relu: Callable[..., Any] = lambda values: np.maximum(values, 0),
) -> Any:
    """Hidden layers after the first have skip connections, without which a deep stack trains badly."""
    hidden = relu(dense(weights["first_bias"], inputs, weights["first"]))
    for bias, matrix in zip(weights.get("inner_bias", ()), weights.get("inner", ()), strict=True):
        hidden = hidden + relu(dense(bias, hidden, matrix))
    return dense(weights["last_bias"], hidden, weights["last"])


@contextmanager
def _one_thread() -> Iterator[Any]:
    """Sums then come in one order, so a seed repeats. It is also quicker at this size."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield torch
    finally:
        torch.set_num_threads(threads)


def _initial(design: Design, inputs: int, outputs: int, draws: np.random.Generator) -> dict[str, Rows]:
    # Inputs lie in -1 to 1, so these biases put the first layer's kinks among them.
    spans = {"first": 1.0, "inner": (design.width * design.layers) ** -0.5, "last": 1 / design.width}
    return {
        name: (spans[name.removesuffix("_bias")] * draws.uniform(-1, 1, shape)).astype(np.float32)
        for name, shape in shapes(inputs, design.layers, design.width, outputs).items()
    }


def fit(
    design: Design,
    optimizer: Optimizer,
    inputs: Rows,
    targets: Rows,
    loss: Literal["mse_loss", "cross_entropy"],
    draws: np.random.Generator,
    progress: Callable[[float], None],
) -> dict[str, Rows]:
    """SGD keeps the design's rate. Adam's rises and then falls to nothing."""
    arrays = _initial(design, inputs.shape[1], targets.shape[1], draws)
    steps = design.epochs * -(-len(inputs) // design.batch)
    with _one_thread() as torch:
        # The classes of torch.optim load its compiler, which takes longer than this training.
        from torch.optim.adam import adam
        from torch.optim.sgd import sgd

        weights = {name: torch.from_numpy(array).requires_grad_() for name, array in arrays.items()}
        tensors = list(weights.values())
        moments = [[torch.zeros_like(tensor) for tensor in tensors] for _ in range(2)]
        counts = [torch.zeros(()) for _ in tensors]
        given, wanted = (torch.from_numpy(array.astype(np.float32)) for array in (inputs, targets))
        orders = (torch.from_numpy(draws.permutation(len(inputs))) for _ in range(design.epochs))
        for step, batch in enumerate(batch for order in orders for batch in order.split(design.batch)):
            outputs = forward(weights, given[batch], torch.addmm, torch.relu)
            error = getattr(torch.nn.functional, loss)(outputs, wanted[batch])
            gradients, done = list(torch.autograd.grad(error, tensors)), (step + 0.5) / steps
            with torch.no_grad():
                if optimizer == "sgd":
                    sgd(tensors, gradients, [None] * len(tensors), lr=design.sgd_rate, **_SGD)
                else:
                    rate = ADAM_RATE * min(10 * done, 1 - done)
                    adam(tensors, gradients, *moments, [], counts, lr=rate, **_ADAM)
            progress(done)
    return arrays
