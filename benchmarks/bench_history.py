"""Routes learned from a long history, beside the published ways: python bench_history.py [TRACE]

TRACE has one flattened matrix a line; without it, the traffic is generated. The pods form a full
mesh with no optics. Every method is scored on the last fifth, which none of them has seen.
"""

import sys
import time
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linprog

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.runtime.replay import replay
from topologies import Control, make_fabric

GBPS, LP_MATRICES, RECENT_SCORED = 100, 400, 300
DOTE_HISTORY, DOTE_STEPS, DOTE_BATCH = 12, 3000, 64


def generated(pods=8, periods=6000):
    """Gravity traffic, in which each pair has a noise of its own and so does each pod."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.6, pods) * rng.lognormal(0, 0.1, (periods, pods))
    noise = rng.uniform(0.1, 0.6, (pods, pods)) * rng.standard_normal((periods, pods, pods))
    return sizes[:, :, None] * sizes[:, None] * np.exp(noise) * 1e9


class Paths:
    """Each pair's paths of one and two hops. Demands are [matrices, pairs], over the port bound."""

    def __init__(self, pods):
        self.pairs = list(permutations(range(pods), 2))
        link = {pair: nth for nth, pair in enumerate(self.pairs)}
        self.uses = np.zeros((len(link), pods - 1, len(link)), np.float32)  # pair, path, link
        for nth, (a, b) in enumerate(self.pairs):
            for path, via in enumerate(pod for pod in range(pods) if pod != a):
                self.uses[nth, path, [link[a, via], link.get((via, b), link[a, via])]] = 1

    def slowdowns(self, splits, demands):
        flows = (splits * demands[:, :, None]).flatten(1)
        return (flows @ torch.from_numpy(self.uses).flatten(0, 1)).amax(1)

    def fitted_by_lp(self, past):
        """One set of splits, with the least mean bottleneck on a sample of the past."""
        past, (pairs, paths, links) = past[:: len(past) // LP_MATRICES].numpy(), self.uses.shape
        loads = [
            sparse.csr_array((self.uses * m[:, None, None]).reshape(-1, links).T) for m in past
        ]
        worst = sparse.kron(sparse.eye_array(len(past)), -np.ones((links, 1)))
        result = linprog(
            np.r_[np.zeros(pairs * paths), np.ones(len(past))],
            A_ub=sparse.hstack([sparse.vstack(loads), worst]),
            b_ub=np.zeros(worst.shape[0]),
            A_eq=np.pad(np.eye(pairs).repeat(paths, axis=1), ((0, 0), (0, len(past)))),
            b_eq=np.ones(pairs),
            method="highs-ipm",
        )
        return torch.tensor(result.x[: pairs * paths], dtype=torch.float32).view(1, pairs, paths)

    def by_network(self, demands, first):
        """After DOTE (Perry et al., 2023): a perceptron maps the last matrices to the splits.

        The last tenth of the past picks the step at which training stops.
        """
        torch.manual_seed(0)
        pairs, paths, _ = self.uses.shape
        seen = (demands / demands.mean()).unfold(0, DOTE_HISTORY, 1).flatten(1)[:-1]
        coming, first = demands[DOTE_HISTORY:], first - DOTE_HISTORY
        layers = [torch.nn.Linear(seen.shape[1], 128), torch.nn.ReLU()]
        layers += [torch.nn.Linear(128, 128), torch.nn.ReLU(), torch.nn.Linear(128, pairs * paths)]
        model = torch.nn.Sequential(*layers, torch.nn.Unflatten(1, (pairs, paths)))
        optimiser, trained, results = torch.optim.Adam(model.parameters()), first * 9 // 10, []

        def scores(rows):
            return self.slowdowns(model(seen[rows]).softmax(2), coming[rows])

        for step in range(1, DOTE_STEPS + 1):
            optimiser.zero_grad()
            scores(torch.randint(trained, (DOTE_BATCH,))).mean().backward()
            optimiser.step()
            if step % 200 == 0:
                with torch.no_grad():
                    results.append(
                        (scores(slice(trained, first)).mean(), scores(slice(first, None)))
                    )
        return min(results, key=lambda each: each[0])[1]


def main(trace=None):
    rows = np.loadtxt(trace) if trace else generated()
    pods = round(rows[0].size ** 0.5)
    matrices, first = rows.reshape(-1, pods, pods) * (1 - np.eye(pods)), len(rows) * 4 // 5
    ends = combinations(range(pods), 2)
    links = [{"a": f"r{a}:{b + 9}", "b": f"r{b}:{a + 9}", "gbps": GBPS} for a, b in ends]
    fabric, paths = make_fabric({"racks": pods, "links": links}), Paths(pods)
    bound_s = port_bound_s(Network.of(fabric), matrices)
    by_pair = matrices[:, *np.transpose(paths.pairs)] * GBIT_PER_BYTE / GBPS / bound_s[:, None]
    demands, policy = torch.tensor(by_pair, dtype=torch.float32), Policy(Control())
    policy.warm_up(Network.of(fabric))

    def replayed(decide, periods):
        scored = slice(first, first + periods)
        steps = replay(fabric, matrices[scored], 1, decide, matrices[:first])
        return [step.bottleneck_s for step in steps] / bound_s[scored]

    def without_history(situation):
        return policy.decide(replace(situation, periods=None))

    past = demands[first // 10 : first]
    methods = {
        "LP, fitted once": lambda: paths.slowdowns(paths.fitted_by_lp(past), demands[first:]),
        "neural, as DOTE": lambda: paths.by_network(demands, first),
        "xweaver, last 32": lambda: replayed(without_history, RECENT_SCORED),
        "xweaver": lambda: replayed(policy, len(rows)),
    }
    print(f"{pods} pods: the bottleneck over the port bound, and CPU seconds.")
    print(f"{'':18}{'mean':>8}{'99%':>8}{'CPU s':>8}")
    for name, method in methods.items():
        began = time.process_time()
        slowdowns = np.asarray(method())
        figures = f"{slowdowns.mean():8.4f}{np.quantile(slowdowns, 0.99):8.3f}"
        print(f"{name:18}{figures}{time.process_time() - began:8.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
