"""A planner of your own: xweaver plan FABRIC DEMAND --planner examples/my_planner.py:plan"""

import numpy as np

from hybrid_dcn.planning.decode import decode


def plan(network, demand):
    """Join the racks that exchange most, unless a fixed link already does.

    `demand[a, b]` is the bytes from rack `a` to rack `b`, and `network.names` names the racks.
    Return pairs of racks, by index or by name. xWeaver routes the traffic over them.
    """
    wired = network.fixed[: network.racks, : network.racks] > 0
    # `decode` lights the best-scored pairs that the ports, pins and conflicts allow.
    return decode(network, np.where(wired, -np.inf, demand + demand.T))
