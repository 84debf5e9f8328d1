"""An objective of your own: xweaver plan FABRIC DEMAND --objective examples/my_objective.py:cost"""

from hybrid_dcn.planning.score import bottleneck_s, link_loads


def cost(network, plan, demand):
    """Finish soon, but send bytes over few hops too. Lower is better, and never below zero."""
    if not demand.any():
        return 0.0
    mean_hops = link_loads(plan, demand).sum() / demand.sum()
    return bottleneck_s(plan, demand) * mean_hops
