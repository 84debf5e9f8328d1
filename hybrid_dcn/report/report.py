"""Everything that `xweaver replay` says, worked out once for the terminal, JSON and the page."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from functools import cached_property

from hybrid_dcn.base.text import some
from hybrid_dcn.domain.wiring import RackPair, rack_pairs
from hybrid_dcn.report.findings import Findings, Progress
from hybrid_dcn.report.purchase import ENOUGH, Costs, Size, recommended, sizes_to_compare
from hybrid_dcn.report.trace import Run
from hybrid_dcn.report.verdict import ROOM, WORTH_MOVING, Verdict, percent, verdict_on
from hybrid_dcn.traffic.series import Series
from topologies import Fabric

NETWORKS = {  # that a buyer chooses among, by the name of their run
    "today": "today's network",
    "fixed": "circuits patched once",
    "xweaver": "an optical switch",
    "spines": "the same ports cabled to spines",
}
# Shares of the busy periods. An overload in fewer than the first is a burst, and in fewer than the
# second it is the lag of circuits behind a new pattern.
OFTEN, MOSTLY = 0.05, 0.25


@dataclass(frozen=True, eq=False)
class Report:
    fabric: Fabric  # as the user wrote it
    series: Series
    findings: Findings
    progress: Progress
    prices: Costs | None = None
    watts: Costs | None = None
    declined: int = 0  # changes that the user's planner asked for, and that would not have paid

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.findings, self.series.missing_share, self.prices)

    @cached_property
    def sizes(self) -> list[Size]:
        """Other numbers of ports. They take more replays, so are tried only where they matter."""
        too_few = self.findings.load(self.findings.runs["fixed"]) > ENOUGH
        matter = self.verdict.answer == "yes" or (self.verdict.cause == "steady" and too_few)
        return sizes_to_compare(self.findings, self.progress) if matter else []

    @cached_property
    def size(self) -> Size | None:
        """The ports to buy for an optical switch, among those at which it pays."""
        if self.verdict.answer != "yes":
            return None
        paying = [
            s for s in self.sizes if s.gain >= WORTH_MOVING or s.moving is self.findings.moving
        ]
        return recommended(self.findings, paying)

    @property
    def ports(self) -> dict[str, int]:
        """To buy, for each rack that needs any, whichever network they are for."""
        if self.size:
            ends = [rack for rack, count in self.size.ports.items() for _ in range(count)]
        elif self.verdict.cause == "spines":
            ends = [port.switch for port in self.fabric.circuit_ports]
        else:
            ends = [rack for pair in self.patches for rack in pair]
        return {rack: ends.count(rack) for rack in self.fabric.racks if rack in ends}

    @property
    def patches(self) -> list[RackPair]:
        index = self.fabric.index
        circuits = self.findings.patches if self.verdict.cause == "steady" else ()
        found = rack_pairs(self.findings.fabric, circuits)
        pairs = [(a, b) if index[a] < index[b] else (b, a) for a, b in found]
        return sorted(pairs, key=lambda pair: (index[pair[0]], index[pair[1]]))

    @property
    def runs(self) -> list[Run]:
        """The user's own planner first, if there is one."""
        return [*filter(None, [self.findings.own]), *self.findings.runs.values()]

    def coverage(self) -> str:
        trace = self.findings.trace
        text = f"{len(trace.matrices):,} periods of {trace.period_s:g} s"
        text += f" on {len(self.fabric.racks)} racks"
        if trace.is_sampled:
            stretches = len(trace.stretches)
            text += f", sampled: {trace.replayed_steps:,} of them, in {stretches} stretches"
        return text

    def evidence(self) -> list[str]:
        """The sentences that go with the verdict's reason."""
        found, lines = self.findings, []
        if self.verdict.cause in ("short", "missing"):
            return []
        if self.fabric.circuit_ports:
            gains = [f"{found.gain(n):.2f}x as fast as {NETWORKS[n]}" for n in ("today", "fixed")]
            lines.append(
                f"With the fabric file's ports, an optical switch is {', '.join(gains)}, and "
                f"{found.gain('spines'):.2f}x as fast as {NETWORKS['spines']}."
            )
        if likely := found.gain_range("fixed"):
            text = "Over the whole trace, its gain over circuits patched once is likely"
            lines.append(f"{text} {likely[0]:.2f}x to {likely[1]:.2f}x.")
        return [*lines, self._growth(), *self._overload()]

    def _growth(self) -> str:
        peak = self.findings.today_peak
        text = f"Today's busiest link peaks at {percent(peak)} of its rate"
        if peak > 1:
            return f"{text}, so the present network can take no growth."
        growth = f"{1 / peak:,.0f}" if peak < 0.1 else f"{1 / peak:.2f}"
        return f"{text}, so the present network can take {growth}x this traffic before it is full."

    def _overload(self) -> list[str]:
        found, trace = self.findings, self.findings.trace
        if not self.fabric.circuit_ports or found.overloaded(found.moving) < OFTEN:
            return []
        beyond = float((trace.bound_s[trace.scored] > trace.period_s).mean())
        often = f"in {percent(found.overloaded(found.moving))} of the busy periods"
        if not beyond and found.overloaded(found.moving) < MOSTLY:
            return [f"With an optical switch, some link is still overloaded {often}."]
        text = f"Even the optical switch cannot carry this traffic: a link is overloaded {often}."
        ports = f" In {percent(beyond)}, a rack has more bytes than all its ports can carry."
        return [text + ports * bool(beyond)]

    def purchase(self) -> list[str]:
        """What to buy."""
        cause, ports, found = self.verdict.cause, self.ports, self.findings
        if not ports:
            return ["Nothing."] if self.verdict.answer == "no" else []
        total, gbps = sum(ports.values()), max(ocs.gbps for ocs in self.fabric.ocs.values())
        if self.size:
            run = self.size.moving
            lines = [f"An optical switch with at least {total:,} duplex ports."]
        elif cause == "spines":
            run, lines = found.runs["spines"], [f"Spines with {total:,} more ports."]
        else:
            run = found.runs["fixed"]
            lines = [f"Fibre for {len(self.patches):,} fixed circuits: {some(self.patches)}."]
        lines.append(
            f"{total:,} rack ports of {gbps:g} Gbit/s, with transceivers: {self._where()}."
        )
        lines.append(f"The busiest link then {self._fares(run)}.")
        if round(found.load(run), 2) > ENOUGH:
            lines[-1] += f" We size for {ENOUGH:.0%}, so it needs more ports."
        for costs, verb, unit in ((self.prices, "cost", ""), (self.watts, "draw", " W")):
            if costs:
                each = {name: f"{x:,.10g}{unit}" for name, x in costs.totals(total).items()}
                lines.append(
                    f"These {total:,} ports {verb} {each['xweaver']} with an optical switch, "
                    f"{each['fixed']} patched once, and {each['spines']} cabled to spines."
                )
        return lines + self._more_patches(run)

    def _more_patches(self, bought: Run) -> list[str]:
        """More ports with no switch may do what the purchase does, or what it cannot."""
        load = self.findings.load
        if not self.size and load(bought) <= ENOUGH:
            return []
        as_good = (
            s
            for s in self.sizes
            if load(s.fixed) <= ENOUGH or load(s.fixed) < load(bought) / WORTH_MOVING
        )
        if not (size := next(as_good, None)):
            return []
        text = f"Or buy no switch, and patch {size.total:,} ports once ({size.in_words})"
        cost = f", for {self.prices.totals(size.total)['fixed']:,.10g}" if self.prices else ""
        return [f"{text}{cost}: the busiest link then {self._fares(size.fixed)}."]

    def _fares(self, run: Run) -> str:
        load, overloaded = self.findings.load(run), self.findings.overloaded(run)
        often = f", and is overloaded in {percent(overloaded)} of the busy periods"
        return f"averages {percent(load)} of its rate" + often * bool(overloaded)

    def _where(self) -> str:
        ports, parts = self.ports, []
        for count in sorted(set(ports.values()), reverse=True):
            racks = [rack for rack in ports if ports[rack] == count]
            everywhere = len(racks) == len(self.fabric.racks)
            parts.append(f"{count} on {'every rack' if everywhere else some(racks)}")
        return "; ".join(parts + ["none on the others"] * (len(ports) < len(self.fabric.racks)))

    def assumptions(self) -> list[str]:
        """Whatever was left out or assumed, in reading the file and in replaying it."""
        trace, own = self.findings.trace, self.findings.own
        notes = [f"{note[0].upper()}{note[1:]}." for note in self.series.notes]
        if self.series.period_s is None:
            notes.append(
                f"The file has no times, so each matrix is taken as {trace.period_s:g} s, the "
                "fabric's period. Every load depends on that; see --interval."
            )
        notes.append(
            f"Only the {trace.busy.sum():,} busy periods count, each weighed by its load. A link "
            f"that stays under {ROOM:.0%} is taken to have room, though a period's average can "
            "hide bursts."
        )
        if trace.is_sampled:
            share = trace.replayed_steps / len(trace.matrices)
            notes.append(f"A sample of {share:.1%} of the trace was replayed; --whole replays all.")
        if self.fabric.needs_circuits:
            notes.append(
                "The fixed links do not join the racks, so today's network is taken to be an "
                "even mesh, patched on the optical ports."
            )
        notes.append(self._flows_assumed())
        if own:
            notes.append(
                f"The verdict is for the default planner. {own.name} has a row of its own."
            )
        if self.declined:
            notes.append(f"Your planner asked for {self.declined:,} changes that were declined.")
        return notes

    def _flows_assumed(self) -> str:
        evenly = "that they split exactly by the weights"
        if not self.findings.flows:
            if self.series.flows is not None:
                return f"The file's flows are so many and so alike {evenly}."
            return (
                f"The file lists no single flows, so each pair is taken to have so many {evenly}. "
                "A few large flows would gain less; --flows 4 tries four a pair."
            )
        sample = self.findings.flows.sample
        followed = len(sample.flows.src)
        which = f"All {followed:,} flows were followed"
        if followed < sample.listed:
            which = f"{followed:,} of the {sample.listed:,} flows were followed"
            which += ", the largest" + ("," if sample.covers_trace else " in a few busy windows,")
        return (
            f"{which} one by one, with the controller polling every {sample.period_s:g} s. Each "
            "sends from its start as fast as the network lets it, on one path at a time. Loads "
            f"and port counts take each pair to have so many flows {evenly}."
        )

    def _flows_json(self) -> dict[str, object] | None:
        if not (flows := self.findings.flows):
            return None
        return {
            "followed": len(flows.sample.flows.src),
            "listed": flows.sample.listed,
            "runs": [
                {"name": name, "changes": changes} | flows.completion(name)._asdict()
                for name, changes in flows.changes.items()
            ],
        }

    def to_json(self) -> dict[str, object]:
        found, trace, verdict = self.findings, self.findings.trace, self.verdict
        fields, (first, *others) = (
            ("name", "slowdown", "moves", "changing_s", "decision_ms"),
            self.runs,
        )
        total = sum(self.ports.values())
        return {
            "answer": verdict.answer,
            "pays": {"yes": True, "no": False}.get(verdict.answer),
            "cause": verdict.cause,
            "reason": verdict.reason,
            "verdict": " ".join([verdict.headline, verdict.reason, *self.evidence()]),
            "switch_gain": {name: found.gain(name) for name in ("today", "fixed", "spines")},
            "gain_over_fixed_range": found.gain_range("fixed"),
            "today_peak_load": found.today_peak,
            "growth": 1 / found.today_peak,
            "buy": {
                "switch_ports": total if self.size else 0,
                "rack_ports": self.ports,
                "patches": self.patches,
                "price": self.prices and self.prices.totals(total),
                "watts": self.watts and self.watts.totals(total),
                "in_words": self.purchase(),
            },
            "flows": self._flows_json(),
            "read": self.series.summary(),
            "left_out_bytes": dict(self.series.left_out),
            "assumptions": self.assumptions(),
            "periods": len(trace.matrices),
            "period_s": trace.period_s,
            "scored_periods": len(trace.scored),
            "stretches": [[each.start, each.stop] for each in trace.stretches],
            "runs": [
                {field: getattr(run, field) for field in fields}
                | {"load": found.load(run), "overloaded": found.overloaded(run)}
                for run in self.runs
            ],
            "gain": {run.name: run.slowdown / first.slowdown for run in others},
            "gain_over_mesh_range": found.gain_range("mesh"),
            "best_peer": found.best_peer.name,
        }

    def in_words(self) -> str:
        found, width = self.findings, max(len(run.name) for run in self.runs)
        lines = [self.coverage(), "", f"{'':{width}}  slowdown     load  xweaver's gain   moves"]
        for run in self.runs:
            gain = "" if run is found.moving else f"{run.slowdown / found.moving.slowdown:.2f}x"
            figures = f"{run.slowdown:8.2f}  {percent(found.load(run)):>7}  {gain:>14}"
            lines.append(f"{run.name:{width}}  {figures}  {run.moves:6}  {run.about}")
        lines.append(
            "Load is the busiest link's; slowdown is that over the least that the ports allow."
        )
        if flows := found.flows:
            lines += ["", f"{'':{width}}  {'mean':>10}  {'p99':>10}  {'longest':>10}  changes"]
            for name, changes in flows.changes.items():
                times = "  ".join(f"{seconds:8.4g} s" for seconds in flows.completion(name))
                lines.append(f"{name:{width}}  {times}  {changes:7}")
            lines.append("These are the times from each flow's start to its last byte.")
        for title, items in (("Assumed", self.assumptions()), ("What to buy", self.purchase())):
            lines += ["", f"{title}:"] * bool(items)
            lines += [
                textwrap.fill(t, 100, initial_indent="- ", subsequent_indent="  ") for t in items
            ]
        return "\n".join([*lines, "", self.verdict.headline, self.verdict.reason, *self.evidence()])
