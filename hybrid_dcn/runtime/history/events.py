"""What happened between two snapshots, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hybrid_dcn.base.text import some
from hybrid_dcn.domain.requests import Change, Order
from hybrid_dcn.runtime.history.store import Event, EventKind
from hybrid_dcn.runtime.problems import problems
from hybrid_dcn.runtime.snapshot import Snapshot


def problems_of(now: Snapshot) -> set[str]:
    """One for each absent switch, where `/healthz` names them all in one phrase.

    A worker that is only starting is no fault.
    """
    switches = now.network.switches.items()
    absent = (name for name, switch in switches if switch.condition == "disconnected")
    left_out = "not connected: ", "worker: starting"
    others = {text for text in problems(now) if not text.startswith(left_out)}
    return others | {f"switch {name} is not connected" for name in absent}


def problem_events(time: float, before: set[str], after: set[str]) -> Iterator[Event]:
    yield from (Event(time, "mended", f"no longer: {text}") for text in sorted(before - after))
    yield from (Event(time, "fault", text) for text in sorted(after - before))


def circuit_events(before: Snapshot, now: Snapshot) -> Iterator[Event]:
    """A change takes the traffic off a circuit before it breaks it, so these were not planned."""
    if before.generation == now.generation:
        for a, b in sorted((before.carrying & before.optics.proved) - now.optics.proved):
            yield Event(now.time, "fault", f"circuit {a} - {b} was cut while it carried traffic")


def order_event(time: float, order: Order) -> Event:
    outcome = "" if order.state == "done" and not order.circuits else order.state
    said = ": ".join(filter(None, (outcome, order.detail)))
    return Event(time, "order", f"{order.what} ({said})" if said else order.what, order.who)


def change_event(began: float, change: Change) -> Event:
    """For one that has ended."""
    old, new = Counter(change.before), Counter(change.after)
    moves = (("made", new - old), ("broke", old - new))
    parts = [f"change {change.id} {change.state}: {change.reason}", change.detail]
    parts += [f"{verb} {some(list(circuits.elements()))}" for verb, circuits in moves if circuits]
    kind: EventKind = "change" if change.state == "done" else "fault"
    return Event(began + (change.seconds or 0), kind, "; ".join(filter(None, parts)), change.who)
