"""Kullback-Leibler divergence of log-probabilities `x` from a target distribution.

Each term is target * (log(target) - x), and 0 where the target is 0. With `log_target` it is
exp(target) * (target - x). `reduction` is "none", "sum", "mean" or "batchmean", the sum over the first axis's size.
"""

from typing import Any

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, reduction: str, log_target: bool = False) -> None:
        super().__init__()
        self.reduction, self.log_target = reduction, log_target

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        terms = nn.functional.kl_div(x, target, reduction="none", log_target=self.log_target)
        if self.reduction == "none":
            return terms
        return terms.sum() / {"sum": 1, "mean": terms.numel(), "batchmean": len(terms)}[self.reduction]


def get_init_inputs(reduction: str, log_target: bool = False) -> list[Any]:
    return [reduction, log_target]


def get_inputs(shape: list[int], log_target: bool = False) -> list[torch.Tensor]:
    temperature = 1 + torch.rand(())  # or a sum over many rows would be nearly the same for every draw
    x, logits = (torch.randn(shape) / temperature).log_softmax(-1), torch.randn(shape)
    if log_target:
        return [x, logits.log_softmax(-1)]
    return [x, logits.masked_fill(logits < -1, -torch.inf).softmax(-1)]


WORKLOADS = {
    "distillation": {
        "init": {"reduction": "batchmean"},
        "inputs": {"shape": [2048, 32000]},
        "fixed_inputs": ["x", "target"],
    },
    "unreduced_log_target": {
        "init": {"reduction": "none", "log_target": True},
        "inputs": {"shape": [2048, 32000], "log_target": True},
        "fixed_inputs": ["x", "target"],
    },
    "odd_batchmean": {
        "init": {"reduction": "batchmean"},
        "inputs": {"shape": [3, 5, 331]},
        "fixed_inputs": ["x", "target"],
        "timed": False,
    },
    "odd_unreduced": {
        "init": {"reduction": "none"},
        "inputs": {"shape": [19, 37]},
        "fixed_inputs": ["x", "target"],
        "timed": False,
    },
    "odd_sum_log_target": {
        "init": {"reduction": "sum", "log_target": True},
        "inputs": {"shape": [7, 101], "log_target": True},
        "fixed_inputs": ["x", "target"],
        "timed": False,
    },
    "odd_mean": {
        "init": {"reduction": "mean"},
        "inputs": {"shape": [5, 53]},
        "fixed_inputs": ["x", "target"],
        "timed": False,
    },
}
