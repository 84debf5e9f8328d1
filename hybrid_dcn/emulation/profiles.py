"""The limits of OpenFlow hardware, as its manuals give them. None has been checked on a device.

A profile is put on a simulated switch, or on Open vSwitch by `profile_relay`. The controller never
sees it, and has to find the limits out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.dataplane.openflow.messages import (
    CONTROLLER,
    IN_PORT,
    Action,
    Bucket,
    Rule,
    SetTables,
)
from topologies import Fabric

UNLIMITED = 1 << 30


@dataclass(frozen=True)
class Profile:
    """The defaults are Open vSwitch's."""

    tables: int = UNLIMITED
    needs_table_features: bool = False
    cookies: bool = True
    lacks: frozenset[str] = frozenset()  # kinds of action
    in_port: bool = True
    rewrites_to_controller: bool = True  # one rule may both change a packet and punt it
    groups: int = UNLIMITED
    buckets: int = UNLIMITED
    buckets_only_output: bool = False
    empty_groups: bool = True
    describes_groups: bool = True
    meters: bool = True
    rule_refresh_s: float = 0.0
    port_refresh_s: float = 0.0
    counts_bytes: bool = True  # for rules; ports always do
    counter_bits: int = 64
    early_barriers: bool = False
    changes_per_s: float | None = None

    def tables_refusal(self, wanted: SetTables) -> str | None:
        if not self.needs_table_features:
            return "OFPTFFC_EPERM"
        unable = wanted.tables > self.tables or self.lacks.intersection(wanted.actions)
        return "OFPTFFC_BAD_ARGUMENT" if unable else None

    def rule_refusal(self, rule: Rule, declared: SetTables | None) -> str | None:
        """`declared` is the last table-features message that the switch took."""
        actions, last_table = rule.actions, max(rule.table, rule.goto or 0)
        if last_table >= self.tables:
            return "OFPFMFC_BAD_TABLE_ID"
        if self.needs_table_features:
            if declared is None or last_table >= declared.tables:
                return "OFPFMFC_BAD_TABLE_ID"
            for name, value in rule.match:
                if name not in (declared.masked if isinstance(value, tuple) else declared.matched):
                    return "OFPBMC_BAD_FIELD"
            if any(a.kind not in (*declared.actions, *declared.set_fields) for a in actions):
                return "OFPBAC_BAD_TYPE"
        punts = Action("output", CONTROLLER) in actions
        if punts and not self.rewrites_to_controller and {a.kind for a in actions} != {"output"}:
            return "OFPBAC_UNSUPPORTED_ORDER"
        return self._action_refusal(actions)

    def group_refusal(self, buckets: Sequence[Bucket], others: int) -> str | None:
        """`others` is how many other groups the switch holds."""
        if not self.groups:
            return "OFPGMFC_BAD_TYPE"
        if others >= self.groups:
            return "OFPGMFC_OUT_OF_GROUPS"
        if len(buckets) > self.buckets:
            return "OFPGMFC_OUT_OF_BUCKETS"
        if not buckets and not self.empty_groups:
            return "OFPGMFC_INVALID_GROUP"
        actions = [action for bucket in set(buckets) for action in bucket.actions]
        if self.buckets_only_output and any(action.kind != "output" for action in actions):
            return "OFPGMFC_BAD_BUCKET"
        return self._action_refusal(actions)

    def _action_refusal(self, actions: Sequence[Action]) -> str | None:
        if not self.in_port and Action("output", IN_PORT) in actions:
            return "OFPBAC_BAD_OUT_PORT"
        return "OFPBAC_BAD_TYPE" if any(a.kind in self.lacks for a in actions) else None


PROFILES = {
    # ArubaOS-Switch 16.09's OpenFlow guide, on hardware groups and the custom pipeline; Faucet's
    # notes for the TTL. The 20 s are the default of its forerunner, ProVision.
    "aruba": Profile(
        needs_table_features=True,
        lacks=frozenset({"dec_ttl"}),
        in_port=False,
        rewrites_to_controller=False,
        groups=1024,
        buckets=8,
        buckets_only_output=True,
        empty_groups=False,
        rule_refresh_s=20,
    ),
    # PicOS 4.4, with our group ids in its range of ECMP select groups.
    "picos": Profile(groups=512, buckets=32),
    # Faucet's notes on the Catalyst 9300.
    "catalyst": Profile(tables=9, needs_table_features=True, rule_refresh_s=5, port_refresh_s=5),
    # Extreme's SDN OpenFlow Implementation Guide.
    "exos": Profile(tables=1, in_port=False, counts_bytes=False),
    # The SmartFabric OS10 User Guide.
    "dell": Profile(
        tables=1,
        cookies=False,
        lacks=frozenset({"dec_ttl", "push_vlan", "pop_vlan", "group"}),
        in_port=False,
        groups=0,
        describes_groups=False,
        meters=False,
    ),
    # No one make: the habits that are hardest on a change.
    "slow": Profile(
        rule_refresh_s=5, port_refresh_s=5, counter_bits=32, early_barriers=True, changes_per_s=50
    ),
}


def choose_profiles(fabric: Fabric, choices: Sequence[str]) -> dict[str, Profile]:
    """By switch, from words such as `aruba`, for every switch, and `r0=dell`, for one."""
    if choices and fabric.dataplane != "openflow":
        raise InputError(f"--switch: {fabric.name} has no OpenFlow switches")
    managed = [name for name, switch in fabric.nodes.items() if switch.managed]
    chosen: dict[str, Profile] = {}
    for choice in sorted(choices, key=lambda choice: "=" in choice):
        name, _, profile = choice.rpartition("=")
        if profile.lower() not in PROFILES:
            raise InputError(f"--switch {choice}: choose from {', '.join(PROFILES)}")
        if name and name not in managed:
            raise InputError(f"--switch {choice}: {fabric.name} has no OpenFlow switch {name!r}")
        chosen |= dict.fromkeys([name] if name else managed, PROFILES[profile.lower()])
    return chosen
