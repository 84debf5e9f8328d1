"""A round's shortlist of circuits, and the features by which the size-free FPNN judges them.

No feature has a unit or grows with the fabric. Users' checkpoints rely on each one's meaning and
place, so a change needs a new kind of checkpoint.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.planning.proposal.scene import Scene, thin_of, unhelped
from hybrid_dcn.planning.proposal.transit import TRANSIT_FEATURES, describe_transit
from models.links import Shortlist
from topologies.fabric import Routing

CHOICES = 12  # partners on each rack's shortlist
HEAVY_CHOICES = 7  # those picked for their demand; the others spread from idle racks to busy ones
GOLDEN = 0.618034  # its multiples spread evenly, so racks and rounds list different partners
RACK_FEATURES = 20
_COMMON = 24
LINK_FEATURES: dict[Routing, int] = {"weighted": _COMMON, "ecmp": _COMMON + TRANSIT_FEATURES}


class _Sums(NamedTuple):
    """For each rack, over all the others."""

    work: np.ndarray  # demand times distance
    reach: np.ndarray  # distance
    direct: np.ndarray  # demand that fits on its own circuits
    beside: np.ndarray  # the load of the racks at their far ends
    left_out: np.ndarray  # what it sends with no help from any circuit
    left_in: np.ndarray  # and what it receives


def shortlist_of(
    scene: Scene, legal: np.ndarray, free: np.ndarray, routing: Routing
) -> tuple[Shortlist, np.ndarray]:
    """Also gives which entries count: a rack with few partners repeats them."""
    racks, partners, counts, ends, links = _describe(scene, legal, free, LINK_FEATURES[routing])
    if routing == "ecmp":
        describe_transit(scene, racks, partners, links[..., _COMMON:])
    return Shortlist(racks, partners, ends, links), counts


@compiled(error_model="numpy")
def _describe(
    scene: Scene, legal: np.ndarray, free: np.ndarray, link_features: int
) -> tuple[np.ndarray, ...]:
    racks = np.array([rack for rack in scene.by_load if free[rack] > 0 and legal[rack].any()])
    partners, counts = _pick_partners(scene, legal, racks)
    sums = _rack_sums(scene)
    links = np.empty((CHOICES, len(racks), link_features), np.float32)
    _describe_links(scene, sums, racks, partners, links)
    return racks, partners, counts, _describe_racks(scene, sums, racks, free), links


@compiled(error_model="numpy")
def _pick_partners(
    scene: Scene, legal: np.ndarray, racks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Places in `racks`, [CHOICES, racks], and which of them are no repeats."""
    partners = np.empty((CHOICES, len(racks)), np.int64)
    counts = np.ones((CHOICES, len(racks)), np.bool_)
    options, worth = np.empty(len(racks), np.int64), np.empty(len(racks), np.float32)
    sent, received, distance, lit = scene.sent, scene.received, scene.distance, scene.lit
    for place, a in enumerate(racks):
        found = 0
        for other, b in enumerate(racks):
            if legal[a, b]:
                want = (sent[a, b] + received[a, b]) * np.float32(distance[a, b])
                slot = found
                options[slot], worth[slot] = other, want / np.float32(1 + lit[a, b])
                found += 1
                # An insertion sort of the heaviest only; the rest keep their order.
                if slot >= HEAVY_CHOICES and worth[slot] > worth[HEAVY_CHOICES - 1]:
                    _swap(options, worth, slot, HEAVY_CHOICES - 1)
                    slot = HEAVY_CHOICES - 1
                while 0 < slot < HEAVY_CHOICES and worth[slot] > worth[slot - 1]:
                    _swap(options, worth, slot, slot - 1)
                    slot -= 1
        rest, spread = found - HEAVY_CHOICES, CHOICES - HEAVY_CHOICES
        offset = int((place + len(racks)) * GOLDEN % 1 * rest)
        for choice in range(CHOICES):
            slot = choice % found
            if found > CHOICES and choice >= HEAVY_CHOICES:
                slot = HEAVY_CHOICES + (offset + (choice - HEAVY_CHOICES) * rest // spread) % rest
            partners[choice, place], counts[choice, place] = options[slot], choice < found
    return partners, counts


@compiled(inline="always")
def _swap(options: np.ndarray, worth: np.ndarray, first: int, second: int) -> None:
    options[first], options[second] = options[second], options[first]
    worth[first], worth[second] = worth[second], worth[first]


@compiled(error_model="numpy", fastmath=True)
def _rack_sums(scene: Scene) -> _Sums:
    fixed_distance = scene.wires.distance
    sent, received, distance, lit = scene.sent, scene.received, scene.distance, scene.lit
    load = ((scene.totals[0] + scene.totals[1]) / scene.wires.rate / 2).astype(np.float32)
    rows = np.empty((6, len(sent)), np.float32)
    sums = _Sums(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5])
    for a in range(len(sent)):
        work = reach = direct = beside = left_out = left_in = np.float32(0)
        for b in range(len(sent)):
            both, circuits = sent[a, b] + received[a, b], np.float32(lit[a, b])
            work += both * np.float32(distance[a, b])
            reach += np.float32(distance[a, b])
            direct += min(sent[a, b], circuits) + min(received[a, b], circuits)
            beside += circuits * load[b]
            plain = unhelped(distance[a, b], fixed_distance[a, b], lit[a, b])
            left_out += sent[a, b] * plain
            left_in += received[a, b] * plain
        sums.work[a], sums.reach[a], sums.direct[a], sums.beside[a] = work, reach, direct, beside
        sums.left_out[a], sums.left_in[a] = left_out, left_in
    return sums


@compiled(error_model="numpy")
def _describe_racks(scene: Scene, sums: _Sums, racks: np.ndarray, free: np.ndarray) -> np.ndarray:
    ports, fixed, rate = scene.wires.ports, scene.wires.fixed, scene.wires.rate
    sent, received = scene.totals[0], scene.totals[1]
    work, reach, direct, beside = sums.work / rate, sums.reach, sums.direct, sums.beside
    busiest = np.maximum(sent, received)
    thin, worst_left = _left_on_fixed(scene, sums)
    on_fixed = busiest / thin
    most_work, mean_work, mean_reach = work.max(), work.mean(), reach.mean()
    mean_load, most_on_fixed, mean_fixed = (busiest / rate).mean(), on_fixed.max(), fixed.mean()
    features = np.empty((len(racks), RACK_FEATURES), np.float32)
    for place, a in enumerate(racks):
        values = (
            1.0,
            busiest[a] / rate[a],
            min(sent[a], received[a]) / rate[a],
            on_fixed[a] / most_on_fixed,
            free[a] / ports[a],
            min(free[a] - 1.0, 3.0) / 2,
            1 / ports[a],
            fixed[a] / rate[a],
            np.sqrt(1 / (1 + fixed[a])),
            min(fixed[a] / (mean_fixed + 1e-9), 2.0) - 1,
            work[a] / most_work,
            _squash(work[a] / mean_work),
            2 * _squash(reach[a] / mean_reach) - 2,
            direct[a] / (sent[a] + received[a]),
            beside[a] / ports[a],
            mean_load,
            2 / np.sqrt(len(ports)),
            len(racks) / len(ports),
            2 / len(racks),
            2 * max(sums.left_out[a], sums.left_in[a]) / thin[a] / worst_left,
        )
        for nth, value in enumerate(values):
            features[place, nth] = value
    return features


@compiled(error_model="numpy", fastmath=True)
def _describe_links(
    scene: Scene, sums: _Sums, racks: np.ndarray, partners: np.ndarray, features: np.ndarray
) -> None:
    sent, received, distance, totals = scene.sent, scene.received, scene.distance, scene.totals
    fixed_distance, rate = scene.wires.distance, scene.wires.rate
    zero, one = np.float32(0), np.float32(1)
    thin, worst_left = _left_on_fixed(scene, sums)
    for place, a in enumerate(racks):
        for choice in range(CHOICES):
            b = racks[partners[choice, place]]
            # What the circuit would draw from each end's own traffic, and the hops that it saves.
            out_a = in_a = out_b = in_b = saved_a = saved_b = tied = nearer = zero
            for other in range(len(sent)):
                lead = np.float32(np.int32(distance[a, other]) - np.int32(distance[b, other]))
                gain_a, gain_b = max(lead - one, zero), max(-lead - one, zero)
                drawn_a, drawn_b = min(gain_a, one), min(gain_b, one)
                both_a = sent[a, other] + received[a, other]
                both_b = sent[b, other] + received[b, other]
                out_a += sent[a, other] * drawn_a
                in_a += received[a, other] * drawn_a
                out_b += sent[b, other] * drawn_b
                in_b += received[b, other] * drawn_b
                saved_a += both_a * gain_a
                saved_b += both_b * gain_b
                tied += (both_a if lead == one else zero) + (both_b if lead == -one else zero)
                nearer += gain_a + gain_b
            there, back, lit = float(sent[a, b]), float(received[a, b]), float(scene.lit[a, b])
            most, apart = max(there, back), float(distance[a, b])
            total_a, total_b = totals[0, a] + totals[1, a], totals[0, b] + totals[1, b]
            forward = max(float(out_a + in_b) - there, there)
            backward = max(float(out_b + in_a) - back, back)
            drawn = max(forward, backward)
            values = (
                _squash(most),
                _squash(min(there, back)),
                min(max(most - lit, 0.0), 1.0),
                min(lit, 1.0),
                2 / apart,
                1.0 if apart == 2 else 0.0,
                2 / fixed_distance[a, b],
                2 * np.sqrt((there + back) / total_a),
                2 * np.sqrt((there + back) / total_b),
                _squash(saved_a),
                _squash(saved_b),
                2 * np.sqrt(saved_a / sums.work[a]),
                2 * np.sqrt(saved_b / sums.work[b]),
                3 * np.sqrt(nearer / (sums.reach[a] + sums.reach[b])),
                2 * _squash(drawn),
                _squash(min(forward, backward)),
                _squash(tied),
                2 * max(totals[0, a] - out_a, totals[1, a] - in_a) / rate[a],
                2 * max(totals[0, b] - out_b, totals[1, b] - in_b) / rate[b],
                _squash(drawn / (1 + lit)),
                abs(total_a / rate[a] - total_b / rate[b]),
                2 * min(drawn / (1 + lit) / worst_left, 2.0),
                2
                * max(sums.left_out[a] - out_a, sums.left_in[a] - in_a, 0.0)
                / thin[a]
                / worst_left,
                2
                * max(sums.left_out[b] - out_b, sums.left_in[b] - in_b, 0.0)
                / thin[b]
                / worst_left,
            )
            for nth, value in enumerate(values):
                features[choice, place, nth] = value


@compiled()
def _left_on_fixed(scene: Scene, sums: _Sums) -> tuple[np.ndarray, float]:
    """Each rack's fixed rate, and the longest that any needs for what has no help."""
    thin = thin_of(scene)
    return thin, max((np.maximum(sums.left_out, sums.left_in) / thin).max(), 1.0)


@compiled(inline="always", fastmath=True)
def _squash(value: float | np.float32) -> float:
    """Like a root near zero, 1 at 1, and never over 3."""
    root = np.sqrt(float(value))
    return 3 * root / (2 + root)
