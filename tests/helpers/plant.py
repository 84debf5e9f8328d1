"""The real runtime on simulated switches and optics, in virtual time, checked at every step."""

import heapq
import itertools
import random
from collections import Counter
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.labels import make_labels
from hybrid_dcn.domain.decision import Decision
from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.emulation.optics import lit_ports
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.runtime import operations
from hybrid_dcn.runtime.environment import Environment
from hybrid_dcn.runtime.optics import OpticalSwitches
from hybrid_dcn.runtime.problems import problems
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.store import Store
from hybrid_dcn.simulation.network import SimulatedNetwork
from ocs_drivers import Address, Driver, OcsError, Patch, Settings
from topologies import make_fabric

STRANGERS = Patch("901", "902")


class MemoryDriver(Driver):
    """Fails the test if it is asked to touch a stranger's port."""

    def __init__(self, plant, ocs):
        super().__init__(Settings(Address("memory", "admin", "memory", 0), "secret", None, None, 1))
        self.plant, self.ocs = plant, ocs
        self.ours = {fibres.tx for fibres in ocs.ports.values()}
        self.table = {STRANGERS: -1.0}  # with the time from which each has light
        self.silent = self.lying = False

    default_port = None

    def close(self):
        pass

    def power(self):
        return {}

    def alarms(self):
        return []

    def locate(self, transceiver):
        return transceiver

    def patches(self):
        if self.silent:
            raise OcsError("no answer")
        return list(self.table)

    def change(self, remove, add):
        taken = {p.src for p in self.table if p.dst not in self.ours}
        taken |= {p.dst for p in self.table if p.src not in self.ours}
        for patch in (*remove, *add):
            assert {patch.src, patch.dst} <= self.ours, f"touched a stranger's port: {patch}"
        assert not taken & {port for patch in add for port in (patch.src, patch.dst)}
        assert not self.plant.still, "the optics were written after they were frozen"
        if not self.lying:
            self.plant.check_drained(lit_ports(self.ocs, {(p.src, p.dst) for p in remove}))
            self.plant.moves += 1
            self.patch(remove, add)

    def patch(self, remove=(), add=()):
        for patch in add:
            remove = [*remove, *(p for p in self.table if p.src == patch.src or p.dst == patch.dst)]
        for patch in remove:
            self.table.pop(patch, None)
        self.table |= dict.fromkeys(add, self.plant.now + self.ocs.dark_s)
        self.plant.relight()
        self.plant.after(self.ocs.dark_s, self.plant.relight)


class MemoryOptics(OpticalSwitches):
    def __init__(self, fabric, emulation, drivers):
        super().__init__(fabric, emulation)
        self._connect = drivers.__getitem__


class FillableStore(Store):
    full = False

    def fill(self, full):
        self.full = full
        self._db.execute(f"PRAGMA query_only = {full}")

    def _open_file(self):
        if self.full:
            raise OSError("the disk is full")
        return super()._open_file()


class WildPlanner:
    """Random circuits and random loop-free detours: far harder to order than any good plan."""

    def __init__(self, rng):
        self.rng, self.restless = rng, False

    def decide(self, situation):
        network, lit = situation.network, situation.lit
        if situation.current and not self.restless:
            return Decision(None, None, "steady")
        circuits = list(network.pinned)
        spare = list((Counter(lit) - Counter(circuits)).elements())
        ways = [
            Circuit(a, b, n)
            for a, b in itertools.permutations(range(network.racks), 2)
            for n, optics in enumerate(network.optics)
            if a < b or optics.b_ports is not None
        ]
        self.rng.shuffle(ways)
        for way in [c for c in spare if not self.restless or self.rng.random() < 0.3] + ways:
            if not network.violation([*circuits, way]):
                circuits.append(way)
        kept = tuple((Counter(lit) & Counter(circuits)).elements())
        drain = None if sorted(circuits) == list(lit) else self.route(network, kept)
        return Decision(self.route(network, circuits), drain, "a whim", 2.0)

    def route(self, network, circuits):
        capacity = network.capacity(circuits)
        tail, head = np.nonzero(capacity)
        arcs = list(zip(tail.tolist(), head.tolist(), strict=True))
        weights = np.zeros((len(arcs), network.racks), np.uint16)
        for rack in range(network.racks):
            reached = {rack}
            while edge := sorted({a for a, b in arcs if b in reached} - reached):
                node = self.rng.choice(edge)
                onward = [n for n, (a, b) in enumerate(arcs) if a == node and b in reached]
                if not network.managed[node]:
                    onward = [n for n in onward if arcs[n][1] == rack] or onward
                for arc in self.rng.sample(onward, min(len(onward), self.rng.randint(1, 2))):
                    weights[arc, rack] = self.rng.randint(1, 3)
                reached.add(node)
        return Plan(tuple(sorted(circuits)), "weighted", tail, head, capacity[tail, head], weights)


class LocalWorker:
    """The plant's planner in the worker's place, in this process."""

    error = None

    def __init__(self, plant):
        self.plant = plant

    def remote(self, timeout_s=None):
        return self

    def decide(self, situation):
        decision = self.plant.planner.decide(situation)
        return self.plant.spoil(decision) if self.plant.spoil else decision

    def compare(self, old, new, demand):
        after_s = bottleneck_s(new, demand)
        return bottleneck_s(old, demand) / after_s if after_s else None

    def learn(self, *_):
        return {}

    model_status = close = learn


class VirtualEnvironment(Environment):
    """Each pool's work is done in order, a random while later, unless the runtime is killed."""

    def __init__(self, plant):
        self.plant, self._free_at = plant, Counter()

    def now(self):
        return self.plant.now + self.plant.skew_s + 1e-9

    def submit(self, pool, work):
        plant, future = self.plant, Future()
        hung = pool == "optics" and any(driver.silent for driver in plant.drivers.values())
        start = max(self._free_at[pool], plant.now)
        self._free_at[pool] = start + (10 if hung else 1e-6 + plant.rng.random() * 0.03)

        def do():
            if plant.environment is self:
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
                plant.after(0.001, plant.turn)

        plant.after(self._free_at[pool] - plant.now, do)
        return future

    def wait(self, future, timeout_s):
        self.plant.turn()
        return self.plant.run(timeout_s, until=future.done)

    def load_fabric(self, path):
        return self.plant.fabric

    def open_store(self, fabric):
        return self.plant.store

    def open_optics(self, fabric, emulation):
        return MemoryOptics(fabric, emulation, self.plant.drivers)

    def make_planner(self, fabric):
        return LocalWorker(self.plant)


class Plant:
    def __init__(self, fabric, folder, seed=0, planner=None):
        self.fabric, self.rng, self.now = fabric, random.Random(seed), 0.0
        self.network, self.store = SimulatedNetwork(fabric), FillableStore(folder)
        self.drivers = {name: MemoryDriver(self, ocs) for name, ocs in fabric.ocs.items()}
        self.planner = planner or WildPlanner(self.rng)
        self.offered = {}
        # Faults. `dark` ports send no light; `crossed` ones have each other's fibres.
        self.dark, self.crossed, self.deaf, self.unreachable = set(), {}, set(), set()
        self.silent, self._swallowed = set(), {}  # `silent` ports send light, but no frames
        self.spoil = None
        self.still = False  # the operator was told that the optics are frozen, or only observed
        self.lossless = False  # while set, every packet must be delivered after every message
        self.skew_s = 0.0  # how far the controller's clock has jumped
        self.moves = self.messages = 0
        self.runtime = self.environment = None
        self._names = {s.dpid: name for name, s in fabric.nodes.items() if s.managed}
        self._labels = make_labels(fabric.racks)
        self._agenda, self._order, self._carried_to = [], itertools.count(), 0.0
        self._sessions, self._busy_until = {}, Counter()

    @property
    def controller(self):
        return self.runtime and self.runtime.controller

    def fill_disk(self, full=True):
        self.store.fill(full)

    def start(self):
        """As after `kill -9`, if a controller is running: nothing of it survives but its store."""
        self.kill()
        self.environment = VirtualEnvironment(self)
        self.runtime = Runtime(Path("fabric.yaml"), self, self.environment)
        for name in self._names.values():
            self.after(self.rng.random(), partial(self.connect, name))
        return self

    def refit(self, spec):
        """Restart on an edited fabric file."""
        self.fabric, self.still = make_fabric(spec), False
        self._labels = make_labels(self.fabric.racks)
        self._names = {s.dpid: name for name, s in self.fabric.nodes.items() if s.managed}
        self.start()

    def announce_hosts(self):
        for rack in self.fabric.racks:
            self.network.announce(rack)
        self._pass_events()

    def kill(self):
        self.runtime, self.environment, self._sessions = None, None, {}

    def connect(self, name):
        if self.controller and name not in self._sessions and name not in self.unreachable:
            switch = self.network.switches[name]
            self._sessions[name] = object()
            self._tell(name, m.Connected(switch.dpid, switch.tables))

    def disconnect(self, name):
        if self._sessions.pop(name, None):
            self._handle(m.Disconnected(self.network.switches[name].dpid))

    def set_intent(self, **fields):
        """As the API does it, so a little time passes."""
        self.still &= not fields.keys() & {"mode", "frozen"}
        intent = operations.edit_intent(self.runtime, lambda _: fields, "a test", "a test")
        self.still = intent.frozen or intent.mode == "observe"
        return intent

    def snapshot(self):
        self.runtime.snapshots.refresh()
        return self.runtime.snapshots.latest

    def problems(self):
        return list(problems(self.snapshot()))

    def after(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while not until():
            wake_at = (
                self.controller.scheduler.wake_at - self.skew_s
                if self.runtime and not self.runtime._recall
                else float("inf")
            )
            next_at = min(wake_at, self._agenda[0][0] if self._agenda else wake_at)
            if next_at > end:
                self.now = end
                return False
            self.now = max(self.now, next_at)
            if next_at == wake_at:
                self.turn()
            else:
                heapq.heappop(self._agenda)[2]()
        return True

    def settle(self, seconds=2000):
        """Until all is well, which it then checks."""
        assert self.run(seconds, self._is_settled), "the controller did not converge"
        self.announce_hosts()
        self.run(0.05)
        self.check(self.fabric.racks, delivery=True)
        self._check_stamps()
        return self

    def relight(self):
        paths = [p for k in self.fabric.links if not k.via for p in ((k.a, k.b), (k.b, k.a))]
        for driver in self.drivers.values():
            lit = {(p.src, p.dst) for p, since in driver.table.items() if since <= self.now + 1e-9}
            paths += lit_ports(driver.ocs, lit)
        paths = [tuple(self.crossed.get(port, port) for port in path) for path in paths]
        far = self.network._far
        far |= self._swallowed
        self.network.connect(path for path in paths if path[0] not in self.dark)
        far = self.network._far
        self._swallowed = {port: far.pop(port) for port in self.silent & far.keys()}
        self._pass_events()
        if self.lossless:
            self.check(self.fabric.racks, delivery=True)

    def lit_wires(self):
        paths, optical = self.network.paths, self.fabric.circuit_ports
        return {(a, b) for a, b in paths.items() if a < b and a in optical and paths.get(b) == a}

    def check(self, destinations, delivery):
        for source, destination in itertools.product(self.fabric.racks, destinations):
            if source != destination:
                trace = self.network.trace(source, destination)
                assert not trace.loops, f"a loop from {source} to {destination}"
                whole = abs(trace.delivered - 1) < 1e-9
                assert whole or not delivery, f"{source} to {destination} gets {trace.delivered}"

    def check_drained(self, paths):
        """Whatever fast failover would make of it, no bucket may lead into these."""
        for port, far in paths:
            if (
                self.network.paths.get(port) == far
                and {port.switch, far.switch} & self._sessions.keys()
                and port.switch in self.fabric.nodes
            ):
                switch, out = self.network.switches[port.switch], m.Action("output", port.number)
                used = any(port.number in getattr(g, "ports", ()) for g in switch.groups.values())
                used |= any(out in flow.rule.actions for flow in switch.flows.values())
                assert not used, f"the controller darkened {port} with a route into it"

    def _check_stamps(self):
        labels = self.controller.dataplane.forwarder.labels
        stamping = all(
            s.pipeline.stamps for s in self.controller.dataplane.forwarder.programmed.values()
        )
        for ends in self.lit_wires() if stamping else ():
            for near, far in (ends, ends[::-1]):
                groups = self.network.switches[near.switch].groups
                for group in (groups.get(label.planned_group) for label in labels.values()):
                    if group and near.number in group.ports:
                        assert dict(group.stamps)[near.number] == labels[far.switch].stamp_mac

    def _is_settled(self):
        controller = self.controller
        forwarder, loop = controller.dataplane.forwarder, controller.loop
        links = forwarder.links
        return (
            controller.started
            and forwarder.ready
            and not (forwarder.problems or loop.unrecorded)
            and not (links.down or links.on_trial or loop.order or loop.optics.report.errors)
            and not loop.optics.unusable
            and controller.at_rest
            and forwarder.carrying == loop.wires
            and (loop.mode == "observe" or loop.optics.proved >= self._usable_wires())
            and loop.wires <= self.lit_wires()
        )

    def _usable_wires(self):
        return {(a, b) for a, b in self.lit_wires() if a.switch != b.switch}

    def turn(self):
        if self.runtime:
            self.runtime.turn()

    def send(self, dpid, messages):
        name = self._names[dpid]
        for message in messages:
            self._in_turn(name, "in", partial(self._apply, name, message))

    def hang_up(self, dpid):
        if name := self._names.get(dpid):
            self.after(0, partial(self.disconnect, name))
            self.after(1, partial(self.connect, name))

    def _handle(self, event):
        self.runtime.post(event)
        self.turn()

    def _in_turn(self, name, way, action):
        """Each session keeps its order; sessions overtake one another at random."""
        session = self._sessions.get(name)
        start_s = max(self._busy_until[name, way] - self.now, self.rng.random() * 0.004)
        delay_s = start_s + self.rng.random() * 0.0003 + 1e-6
        self._busy_until[name, way] = self.now + delay_s
        self.after(delay_s, lambda: session and self._sessions.get(name) is session and action())

    def _tell(self, name, event):
        self._in_turn(name, "out", partial(self._handle, event))

    def _pass_events(self):
        events, self.network.events = self.network.events, []
        for event in events:
            self._tell(self._names.get(event.dpid), event)

    def _apply(self, name, message):
        if name in self.deaf:
            return
        if delay_s := self.network.switches[name].delay_s(message, self.now):
            self.after(delay_s, partial(self._take_effect, name, message))
        else:
            self._take_effect(name, message)

    def _take_effect(self, name, message):
        if isinstance(message, m.Ask) and message.subject.endswith(("counters", "all_rules")):
            self.network.count(self.network.share_out(self.offered), self.now - self._carried_to)
            self._carried_to = self.now
        switch = self.network.switches[name]
        changed = self._destinations_changed(switch, message)
        self.network.apply(name, message, self.now)
        self._pass_events()
        self.messages += 1
        self.check(changed, delivery=self.lossless)

    def _destinations_changed(self, switch, message):
        labels = self._labels
        match message:
            case m.PutGroup(group, _):
                return [rack for rack, label in labels.items() if group.id in label]
            case m.Rule() if switch.is_rerouted_by(message):
                mac = dict(message.match).get("eth_dst")
                named = [rack for rack, label in labels.items() if mac in label]
                own = labels.keys() & {self._names[switch.dpid]}
                return [message.counts] if message.counts else named or own
            case m.DeleteRule() | m.DeleteRuleAt() | m.DeleteGroup():
                return list(labels)
        return []
