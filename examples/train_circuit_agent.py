"""Train an agent on the circuits environment by the cross-entropy method, and compare a mesh."""

import gymnasium
import numpy as np

import hybrid_dcn.environments
from hybrid_dcn.traffic.patterns import generate

fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
fabric = hybrid_dcn.make_fabric({"racks": 8, "fixed": fixed, "optical": {"ports": 1, "gbps": 40}})
traces = (generate("hot-spots:30,6", 8, 2000, seed, hold=16, noise=0.3) for seed in (0, 1))
training, unseen = (gymnasium.make("xweaver/Circuits-v0", fabric=fabric, series=t) for t in traces)


def slowdown(env, weights, seed):
    """One episode. A pair's score weighs its last traffic, its circuit and a constant."""
    (seen, _), rewards, ended = env.reset(seed=seed), [], False
    while not ended:
        scores = weights[0] * seen["demand"][-1] + weights[1] * seen["lit"] + weights[2]
        seen, reward, _, ended, _ = env.step(np.tanh(scores).astype(np.float32))
        rewards.append(reward)
    return -np.mean(rewards)


rng, mean, spread = np.random.default_rng(0), np.zeros(3), np.ones(3)
for generation in range(6):
    tried = rng.normal(mean, spread, (16, 3))
    best = tried[np.argsort([slowdown(training, each, generation) for each in tried])[:4]]
    mean, spread = best.mean(axis=0), best.std(axis=0) + 0.05

# An episode starts from a mesh, so an agent that wants only what is lit keeps that mesh.
for name, weights in ("agent", mean), ("mesh", (0, 2, -1)):
    print(f"{name}: {np.mean([slowdown(unseen, weights, seed) for seed in range(10)]):.2f}")
