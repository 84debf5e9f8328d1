"""The one training loop: it validates, keeps the best weights, and resumes after a kill."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn

from hybrid_dcn.base.checkpoint import tensors_of
from hybrid_dcn.training.run import Curve, Run
from hybrid_dcn.training.soap import Soap

SAVE_EVERY_S = 5
WARM_UP_STEPS = 20  # the learning rate rises over these, while SOAP's statistics fill
COOLING = 0.7  # the share of the steps over which the learning rate falls to zero


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int  # over all the ranks together
    rate: float
    checks: int = 20

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / WARM_UP_STEPS, 1, (1 - step / self.steps) / COOLING)


def fit(
    stage: str,
    model: nn.Module,
    loss: Callable[[np.random.Generator, int], Tensor],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    run: Run,
) -> Curve:
    """Leaves `model` with the weights whose first validation figure was the lowest.

    `loss` draws a batch of the given size. Each step seeds its own draw, so a resumed run ends
    exactly as an unbroken one.
    """
    learned = [weight for weight in model.to(run.device).parameters() if weight.requires_grad]
    optimiser = Soap(learned)
    best = nn.ParameterList(weight.detach().clone() for weight in learned)
    state = nn.ModuleList([model, optimiser, best])
    curve: Curve = []
    first = 0
    if kept := run.recall(stage):
        kept.load_into(state)
        first, curve = kept.notes["step"], kept.notes["curve"]

    @torch.no_grad()
    def check(step: int) -> None:
        figures = validate()
        name = next(iter(figures))
        if all(figures[name] < earlier[name] for earlier in curve):
            _copy(learned, best)
        curve.append({"step": step, **figures})

    if not curve:
        check(0)
    advance, saved_at = run.bar(stage, schedule.steps, first), time.monotonic()
    for step in range(first, schedule.steps):
        model.zero_grad()
        rng = np.random.default_rng([run.seed, step, run.rank])
        loss(rng, -(-schedule.batch // run.ranks)).backward()
        if run.ranks > 1:
            _average_gradients(learned, run.ranks)
        optimiser.step(step, schedule.rate_at(step))
        done = step + 1
        if done * schedule.checks // schedule.steps > step * schedule.checks // schedule.steps:
            check(done)
        if done == schedule.steps or time.monotonic() > saved_at + SAVE_EVERY_S:
            run.keep(stage, tensors_of(state), step=done, curve=curve)
            saved_at = time.monotonic()
        advance(1)
    _copy(best, learned)
    run.curves[stage] = curve
    return curve


@torch.no_grad()
def _copy(sources: Iterable[Tensor], targets: Iterable[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _average_gradients(weights: list[nn.Parameter], ranks: int) -> None:
    """In one message, since these networks are small."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(total)
    parts = (total / ranks).split([gradient.numel() for gradient in gradients])
    _copy(parts, (gradient.view(-1) for gradient in gradients))


def fast_matmul(device: str) -> torch.autocast:
    """bfloat16 on CPUs that have instructions for it; elsewhere it would be slower."""
    quick = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, enabled=quick)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For a model's first weights. The caller's own random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
