"""Yes, no or cannot tell: whether to buy an optical switch, and the one reason that decides it.

The questions come in order, and the first that has an answer decides:

1. Does the file show enough? Most of its bytes must be placed, over enough busy periods.
2. Is there a problem? If today's network has room, nothing pays.
3. Would patch cables do? Circuits chosen once use the same ports and need no switch.
4. Is the gain sure? A sample must settle it.
5. Are spines cheaper? They are at least as fast on the same ports.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from hybrid_dcn.report.findings import Findings
from hybrid_dcn.report.flow_findings import FlowFindings
from hybrid_dcn.report.purchase import Costs

Answer = Literal["yes", "no", "cannot tell"]

WORTH_MOVING = 1.1  # a smaller gain over fixed circuits is within what the model gets wrong
ROOM = 0.5  # a link that is never busier than this has room for bursts, or for a failure
LEAST_PERIODS = 6  # busy ones; fewer cannot show whether a pattern holds
MOST_MISSING = 0.5  # of the file's bytes
UNSURE_GAINS = (1.03, 1.25)  # stands for the range of a sample that is too small to have one


class Verdict(NamedTuple):
    answer: Answer
    cause: str  # one word, for programs
    reason: str

    @property
    def headline(self) -> str:
        return {
            "yes": "Yes: an optical switch would pay here.",
            "no": "No: an optical switch would not pay here.",
            "cannot tell": "Cannot tell whether an optical switch would pay here.",
        }[self.answer]


def verdict_on(findings: Findings, missing_share: float, prices: Costs | None) -> Verdict:
    return (
        _too_little(findings, missing_share)
        or _no_need(findings)
        or _unsure(findings)
        or _patch_once(findings)
        or _spines(findings, prices)
        or Verdict(
            "yes",
            "shifting",
            "The busy periods' traffic shifts between racks, and following it "
            f"{_as_fast(findings, 'fixed')} as the best circuits chosen once.",
        )
    )


def _by_flows(findings: Findings) -> FlowFindings | None:
    """Whole flows tell more than a fluid does, so they decide where they cover the trace."""
    return findings.flows if findings.flows and findings.flows.sample.covers_trace else None


def _gain(findings: Findings, other: str) -> float:
    return (_by_flows(findings) or findings).gain(other)


def _as_fast(findings: Findings, other: str) -> str:
    verb = "completes the mean flow" if _by_flows(findings) else "is"
    return f"{verb} {_gain(findings, other):.2f}x as fast"


def percent(share: float) -> str:
    digits = min(-math.floor(math.log10(share)) - 1, 12) if 0 < share < 0.1 else 0
    return f"{share:,.{digits}%}"


def _too_little(findings: Findings, missing_share: float) -> Verdict | None:
    busy = int(findings.trace.busy.sum())
    if missing_share > MOST_MISSING:
        reason = (
            f"{missing_share:.1%} of the file's bytes could not be placed in a rack or a period"
        )
        return Verdict("cannot tell", "missing", f"{reason}. Check the racks' subnets.")
    if busy < LEAST_PERIODS:
        return Verdict(
            "cannot tell",
            "short",
            f"The trace is too short: after the two periods that a planner needs to start, it has "
            f"{busy} busy ones, and it takes {LEAST_PERIODS} to see whether patterns hold.",
        )
    return None


def _no_need(findings: Findings) -> Verdict | None:
    if findings.today_peak < ROOM:
        reason = f"no link is ever more than {percent(findings.today_peak)} busy over a period"
        return Verdict("no", "idle", f"Today's network has room: {reason}.")
    if not findings.fabric.circuit_ports:
        return Verdict(
            "cannot tell",
            "portless",
            "Today's network is busy, but the fabric file gives no optical ports to try. "
            "Add `optical: {ports: 2, gbps: 100}`.",
        )
    return None


def _unsure(findings: Findings) -> Verdict | None:
    trace, gain, flows = findings.trace, findings.gain("fixed"), findings.flows
    if _by_flows(findings) or findings.peak(findings.runs["fixed"]) < ROOM:
        return None
    if flows and gain >= WORTH_MOVING > flows.gain("fixed"):
        return Verdict(
            "cannot tell",
            "sample",
            f"Moving the circuits is {gain:.2f}x as fast as patching them once if the traffic "
            f"splits evenly, but {flows.gain('fixed'):.2f}x for a sample of its flows. "
            "--whole replays every period.",
        )
    if not trace.is_sampled:
        return None
    if likely := findings.gain_range("fixed"):
        unsure = likely[0] < WORTH_MOVING <= likely[1]
    else:
        unsure = UNSURE_GAINS[0] < gain < UNSURE_GAINS[1] or len(trace.scored) < LEAST_PERIODS
    reason = (
        f"The sample's gain over fixed circuits, {gain:.2f}x, is too uncertain to set beside the "
        f"{WORTH_MOVING:.2f}x that it takes to pay. --whole replays every period."
    )
    return Verdict("cannot tell", "sample", reason) if unsure else None


def _patch_once(findings: Findings) -> Verdict | None:
    gain, peak = _gain(findings, "fixed"), findings.peak(findings.runs["fixed"])
    over_today = _gain(findings, "today") / min(gain, 1)  # of the better kind of circuits
    flows = _by_flows(findings)
    if over_today < WORTH_MOVING:
        reason = f"at best they are {over_today:.2f}x as fast as today's network"
        return Verdict("no", "useless", f"Circuits do not relieve the busiest links: {reason}.")
    if gain < WORTH_MOVING:
        reason = f"moving them {_as_fast(findings, 'fixed')}, and paying takes {WORTH_MOVING:.2f}x"
    elif flows and flows.changes["xweaver"] <= 1 and findings.gain("fixed") < WORTH_MOVING:
        reason = "the controller would choose them once too, and never move them again"
    elif peak < ROOM:
        reason = f"then no link is more than {percent(peak)} busy, so moving them is not needed"
    else:
        return None
    return Verdict("no", "steady", f"Patch the circuits once: {reason}.")


def _spines(findings: Findings, prices: Costs | None) -> Verdict | None:
    if not prices or prices.with_spines > prices.with_switch or _gain(findings, "spines") > 1.005:
        return None
    return Verdict(
        "no",
        "spines",
        f"At your prices a port to a spine costs {prices.with_spines:,.10g} and one to an optical "
        f"switch {prices.with_switch:,.10g}, and spines are at least as fast.",
    )
