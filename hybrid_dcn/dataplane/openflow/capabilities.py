"""What one switch was found to take, and what each lack costs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from hybrid_dcn.dataplane.openflow.messages import IN_PORT, Action, Rule

MOST_BUCKETS = 256  # Open vSwitch's hash has no more slots
DEC_TTL = Action("dec_ttl")
_BACK = Action("output", IN_PORT)

PipelineKind = Literal["full", "plain", "single-path"]


@dataclass(frozen=True)
class Capabilities:
    """The defaults describe Open vSwitch. `trial` fills them in for each switch."""

    one_table: bool = False
    in_port: bool = True  # a rule can send a packet back out of the port that it came in on
    dec_ttl: bool = True
    buckets: int = MOST_BUCKETS  # in one select group; 0 if we can use no select groups
    watches: bool = True  # a select group passes over a port that is down
    # Chained fast-failover groups, empty groups, and buckets that rewrite or use IN_PORT.
    fast_failover: bool = True
    lists_groups: bool = True
    cookies: bool = True
    highest_meter: int = 0  # 0 if it has no meters that count packets
    table_features: bool = False  # it took no rules until it was told what its tables are for
    early_barriers: bool = False  # it answers a barrier before it has made the changes
    rules_per_s: float | None = None

    @property
    def pipeline(self) -> PipelineKind:
        if self.buckets < 2:
            return "single-path"
        needs = self.fast_failover, self.watches, self.in_port, self.dec_ttl
        return "full" if all(needs) else "plain"

    def fit(self, rule: Rule) -> Rule | None:
        """The rule without `dec_ttl` if the switch lacks it. None if it needs a missing IN_PORT."""
        if not self.in_port and _BACK in rule.actions:
            return None
        if not self.dec_ttl and DEC_TTL in rule.actions:
            return replace(rule, actions=tuple(a for a in rule.actions if a != DEC_TTL))
        return rule

    def costs(self) -> Iterator[str]:
        """What the operator loses by each lack, in plain words."""
        if self.pipeline != "full":
            yield "no fast failover: after a cut, traffic waits for the controller"
        if self.pipeline == "single-path":
            yield "no usable select groups: each rack is reached by one path at a time"
        elif self.buckets < MOST_BUCKETS:
            yield f"{self.buckets} buckets a group: splits come in steps of 1/{self.buckets}"
        if self.one_table:
            yield "one table: the rules for hosts are repeated for each host port"
        if not self.in_port:
            yield "no IN_PORT: nothing is routed or answered back out of the port that it came by"
        if not self.dec_ttl:
            yield "no dec_ttl: the TTL does not fall here"
        if not self.highest_meter:
            yield "no meters: a host that floods the controller with ARP is cut off for a while"
        if self.early_barriers:
            yield "early barriers: each step of a change is read back before the next"
