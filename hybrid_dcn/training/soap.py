"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

On networks this small a step costs little more than Adam's, and far fewer are needed.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
DECAY = 0.99  # the decay of the second moments
STEPS_PER_BASIS = 20  # a fresher basis needs fewer steps, and each refresh costs a QR


class Soap(nn.Module):
    """Its state is in buffers, so that it is saved and resumed as a model is."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        self._weights = list(parameters)
        self.moments = nn.ModuleList(_Moments(_as_matrix(weight)) for weight in self._weights)

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Take the `number`-th step, counted from 0."""
        unbiased = (1 - DECAY ** (number + 1)) ** 0.5 / (1 - MOMENTUM ** (number + 1))
        for weight, moments in zip(self._weights, self.moments, strict=True):
            if weight.grad is not None:
                direction = moments(_as_matrix(weight.grad), number % STEPS_PER_BASIS == 1)
                weight.sub_(direction.view_as(weight), alpha=rate * unbiased)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 1 else tensor.view(1, -1)


class _Moments(nn.Module):
    def __init__(self, like: Tensor) -> None:
        super().__init__()
        rows, columns = (torch.eye(size, device=like.device) for size in like.shape)
        self.mean, self.square = (nn.Buffer(torch.zeros_like(like)) for _ in range(2))
        self.left, self.left_spread = nn.Buffer(rows), nn.Buffer(0 * rows)
        self.right, self.right_spread = nn.Buffer(columns), nn.Buffer(0 * columns)

    def forward(self, gradient: Tensor, refresh: bool) -> Tensor:
        if refresh:
            self._refresh()
        self.left_spread.addmm_(gradient, gradient.T, beta=DECAY)
        self.right_spread.addmm_(gradient.T, gradient, beta=DECAY)
        turned = self.left.T @ gradient @ self.right
        self.mean.lerp_(turned, 1 - MOMENTUM)
        self.square.lerp_(turned.square(), 1 - DECAY)
        return self.left @ (self.mean / (self.square.sqrt() + 1e-8)) @ self.right.T

    def _refresh(self) -> None:
        """Move both bases, and carry the moments over to the new ones."""
        left, right = _basis(self.left_spread, self.left), _basis(self.right_spread, self.right)
        turn_left, turn_right = left.T @ self.left, self.right.T @ right
        self.mean.copy_(turn_left @ self.mean @ turn_right)
        self.square.copy_(turn_left.square() @ self.square @ turn_right.square())
        self.left.copy_(left)
        self.right.copy_(right)


def _basis(spread: Tensor, basis: Tensor) -> Tensor:
    """One round of orthogonal iteration toward the eigenvectors of `spread`."""
    image = spread @ basis
    return torch.linalg.qr(image[:, (basis * image).sum(0).argsort(descending=True)]).Q
