"""How long it takes to place 10,000 large flows on 256 racks."""

import time

import numpy as np

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.demand import BUCKETS, FlowState, LargeFlows
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.placement import Placement
from hybrid_dcn.planning.flows.placing import Placer
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.planning.flows.routes import safe_plan
from hybrid_dcn.planning.matching import mesh
from topologies import make_fabric

RACKS, FLOWS = 256, 10_000

fixed, optical = {"kind": "leaf-spine", "spines": 4, "gbps": 25}, {"ports": 4, "gbps": 100}
fabric = make_fabric({"racks": RACKS, "fixed": fixed, "optical": optical})
network, rng = Network.of(fabric), np.random.default_rng(0)
src = rng.integers(RACKS, size=FLOWS)
dst = (src + rng.integers(1, RACKS, FLOWS)) % RACKS
flows = LargeFlows(*(np.ones(FLOWS, column.dtype) for column in LargeFlows.none()))
flows = flows._replace(src=src, dst=dst, bucket=rng.integers(BUCKETS, size=FLOWS))
state = FlowState(flows, False, True, True, (network.fixed > 0) * 1, np.zeros(network.fixed.shape))
policy, lit = FlowPolicy(fabric.control), mesh(network)
policy.warm_up(network)


def timed(title, work):
    started = time.process_time()
    result = work()
    print(f"{title}: {time.process_time() - started:.2f} s")
    return result


placed = timed(
    "Placing them afresh", lambda: Placer(network, state).placement(lit, Placement.none())
)
timed("Placing them again", lambda: Placer(network, state).placement(lit, placed))
plan = safe_plan(network, lit, state.fixed_links, placed)
situation = Situation(network, np.zeros((0, RACKS, RACKS)), 1, 0.5, plan, lit, flows=state)
timed("A whole decision, with the search for circuits", lambda: policy.decide(situation))
