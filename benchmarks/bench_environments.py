"""Steps a second of CPU time in the Gymnasium environments, under random actions."""

import time

import gymnasium

import hybrid_dcn.environments
from hybrid_dcn.traffic.patterns import generate


def steps_a_second(name, steps, **settings):
    env = gymnasium.make(f"xweaver/{name}-v0", **settings)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    env.step(actions[0])  # loads the compiled code
    began = time.process_time()
    for action in actions:
        if env.step(action)[3]:
            env.reset()
    return steps / (time.process_time() - began)


def fabric(racks):
    fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
    return hybrid_dcn.make_fabric(
        {"racks": racks, "fixed": fixed, "optical": {"ports": 1, "gbps": 40}}
    )


if __name__ == "__main__":
    for racks, routing, steps in (8, "ecmp", 4000), (64, "ecmp", 300), (8, "weighted", 200):
        series = generate("skewed", racks, 200)
        rate = steps_a_second(
            "Circuits", steps, fabric=fabric(racks), series=series, routing=routing
        )
        print(f"circuits, {racks} racks, {routing}: {rate:,.0f}")
    print(f"VM moves, 12 VMs: {steps_a_second('VmMoves', 300, fabric=fabric(4)):,.0f}")
