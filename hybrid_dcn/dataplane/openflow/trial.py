"""Finds out what a switch takes, by trying it.

OpenFlow has no field for a bucket limit, and what switches say of their features is often missing
or wrong. So each is sent one entry of every kind that a pipeline may use, and its refusals and its
own listing say which it took. The entries carry no traffic: the rules match a MAC address that
nobody has, and only they lead to the groups. All are deleted afterwards.

The result is kept for as long as the switch describes itself alike. If the switch later refuses a
real entry, it is tried again, and if that explains nothing, it is asked for less.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import packets, table_features
from hybrid_dcn.dataplane.openflow.capabilities import DEC_TTL, MOST_BUCKETS, Capabilities
from hybrid_dcn.dataplane.openflow.cookieless import CookieTable
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.storms import LAST_METER, ROUTER_PUNTS_PER_S
from hybrid_dcn.dataplane.openflow.switches import Connection, Switches, TrialResult
from topologies import Fabric

log = logging.getLogger(__name__)

GROUP, OUTER_GROUP = 0x77FFFFF0, 0x77FFFFF1
TIMED_S = 0.2  # a batch that is done sooner says more about the session than about the switch
_NO_ROOM = ("TABLE_FULL", "OUT_OF_GROUPS")  # these say nothing about the kind of entry
_IPV4: m.Match = (("eth_type", packets.IPV4),)
_SUBNET: m.Match = (*_IPV4, ("ipv4_dst", ("192.0.2.0", "255.255.255.0")))
_RELABEL = m.Action("eth_dst", m.TRIAL_MAC), m.Action("eth_src", FABRIC_MAC)
_BARRIER = m.Ask("barrier")

Batches = dict[str, list[m.Message]]  # what to send for each thing that is tried
ESSENTIAL = frozenset({"routing", "punting"})


def rule_trials(port: int) -> dict[str, m.Rule]:
    """By name. One that is named after a field of `Capabilities` sets that field."""
    out = m.Action("output", port)
    arrival = ("in_port", port), ("vlan_vid", 0)
    rules = {
        "routing": m.Rule(0, 0, (*arrival, *_SUBNET), (*_RELABEL, out)),
        "punting": m.Rule(0, 0, (("eth_type", packets.PROBE),), m.PUNT),
        "second table": m.Rule(1, 0, _SUBNET, (*_RELABEL, out)),
        "goto": m.Rule(0, 0, arrival, goto=1),
        "in_port": m.Rule(0, 0, (("in_port", port),), (m.Action("output", m.IN_PORT),)),
        "dec_ttl": m.Rule(0, 0, _IPV4, (DEC_TTL, out)),
    }
    return {name: m.trial_rule(rule, nth) for nth, (name, rule) in enumerate(rules.items(), 3)}


def group_trials(ports: list[int]) -> Batches:
    small = _select(ports, 2)
    leading = m.trial_rule(m.Rule(0, 0, _IPV4, (_RELABEL[0], m.Action("group", GROUP))), 2)
    onward = m.Bucket((m.Action("group", GROUP),), watch_group=GROUP)
    back = onward._replace(actions=(_RELABEL[0], m.Action("output", m.IN_PORT)))
    stamped = small._replace(watches=True, stamps=((ports[0], FABRIC_MAC),))
    return {
        # A controller that was killed in its trial has left these.
        "deleting groups": [m.DeleteGroup(OUTER_GROUP), _BARRIER, m.DeleteGroup(GROUP), _BARRIER],
        "select": _holding(small, leading, _BARRIER, m.DeleteRuleAt(leading.place)),
        "watches": _holding(small._replace(watches=True)),
        "fast_failover": _holding(
            stamped,
            *_holding(m.FailoverGroup(OUTER_GROUP, (onward, back))),
            m.PutGroup(m.SelectGroup(GROUP, ()), exists=True),
        ),
        "most buckets": _holding(_select(ports, MOST_BUCKETS)),
    }


def _select(ports: list[int], buckets: int) -> m.SelectGroup:
    return m.SelectGroup(GROUP, tuple(ports[n % len(ports)] for n in range(buckets)), watches=False)


def _holding(group: m.Group, *meanwhile: m.Message) -> list[m.Message]:
    steps = (*meanwhile, _BARRIER) if meanwhile else ()
    return [m.PutGroup(group, exists=False), _BARRIER, *steps, m.DeleteGroup(group.id), _BARRIER]


class Trial:
    """One switch's. `refusals` has the switch's own words for each thing that it did not take."""

    def __init__(self, clock: Clock, switches: Switches, connection: Connection, ports: list[int]):
        self._clock, self._switches, self._connection = clock, switches, connection
        self._ports = ports
        self.refusals: dict[str, str] = {}
        self.conclusive = True  # the switch answered, and had room for every entry

    def run(self) -> Task[Capabilities]:
        name, found = self._connection.name, (yield from self._try_rules())
        lacking = ESSENTIAL & self.refusals.keys()
        # Table features may empty the tables, so a switch that forwards for us never gets them.
        if lacking and (yield from self._switches.ask([name], "rules")).get(name, []) == []:
            for tables in table_features.pipelines(self._connection.tables):
                answered = yield from self._try({"table features": [tables]})
                if answered and "table features" not in self.refusals:
                    found = replace((yield from self._try_rules()), table_features=True)
                    break
        found = replace(found, highest_meter=(yield from self._try_meters()))
        return (yield from self._try_groups(found))

    def _try_meters(self) -> Task[int]:
        """The highest id of a meter that the switch takes, or 0."""
        name = self._connection.name
        highest = min(
            [*((yield from self._switches.ask([name], "meters")).get(name) or [0]), LAST_METER]
        )
        if not highest:
            return 0
        meter = m.PutMeter(highest, ROUTER_PUNTS_PER_S, ROUTER_PUNTS_PER_S)
        rule = m.trial_rule(m.Rule(0, 0, _IPV4, m.PUNT, meter=highest), 2)
        yield from self._try(
            {"meters": [meter, _BARRIER, rule, _BARRIER, m.DeleteRuleAt(rule.place)]}
        )
        return 0 if "meters" in self.refusals else highest

    def _try_rules(self) -> Task[Capabilities]:
        rules = rule_trials(self._ports[0])
        outcome = yield from self._try({key: [rule] for key, rule in rules.items()})
        yield from self._try({"deleting": [m.DeleteRuleAt(r.place) for r in rules.values()]})
        if outcome is None:
            return Capabilities(one_table=self._connection.tables < 2)
        listed = {(rule.table, rule.priority): rule.cookie for rule in outcome.listed}
        for key, rule in rules.items():
            if key not in outcome.refusals and (rule.table, rule.priority) not in listed:
                self.refusals[key] = "it gave no error, but does not list the rule"
        takes = {key: key not in self.refusals for key in rules}
        kept = [listed.get((r.table, r.priority), r.cookie) == r.cookie for r in rules.values()]
        return replace(
            Capabilities(),
            one_table=self._connection.tables < 2 or not (takes["second table"] and takes["goto"]),
            cookies=all(kept),
            early_barriers=outcome.early_barrier,
            **{key: taken for key, taken in takes.items() if hasattr(Capabilities, key)},
        )

    def _try_groups(self, found: Capabilities) -> Task[Capabilities]:
        name = self._connection.name
        batches = group_trials(self._ports)
        outcome = yield from self._try(batches)
        buckets = 0 if "select" in self.refusals else MOST_BUCKETS
        if buckets and "most buckets" in self.refusals:
            sizes = [MOST_BUCKETS >> nth for nth in range(1, 7)]
            yield from self._try({f"{n} buckets": _holding(_select(self._ports, n)) for n in sizes})
            buckets = next((n for n in sizes if f"{n} buckets" not in self.refusals), 2)
        lists = name in (yield from self._switches.ask([name], "groups"))
        slow = outcome and outcome.seconds > TIMED_S
        changes = sum(message != _BARRIER for batch in batches.values() for message in batch) + 2
        return replace(
            found,
            # A group that cannot be read back could not be taken over safely after a restart.
            buckets=buckets if lists else 0,
            lists_groups=lists,
            watches="watches" not in self.refusals,
            fast_failover="fast_failover" not in self.refusals,
            early_barriers=found.early_barriers or bool(outcome and outcome.early_barrier),
            rules_per_s=changes / outcome.seconds if outcome and slow else None,
        )

    def _try(self, batches: Mapping[str, list[m.Message]]) -> Task[TrialResult | None]:
        outcome = yield from self._switches.attempt(self._connection, batches)
        self.conclusive &= outcome is not None
        for key in batches:
            self.refusals.pop(key, None)
        for key, error in outcome.refusals.items() if outcome else ():
            if any(code in error for code in _NO_ROOM):
                self.conclusive = False
            else:
                self.refusals[key] = error
        return outcome


class Trials:
    """Gives each connection its capabilities: what its trial found, less what is ruled out."""

    def __init__(self, fabric: Fabric, clock: Clock, switches: Switches) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._found: dict[str, tuple[object, Capabilities]] = {}
        self._ports: dict[str, list[int]] = {name: [] for name in fabric.nodes}
        for port in (end for link in fabric.links for end in (link.a, link.b)):
            self._ports[port.switch].append(port.number)
        unlinked = {name for name, ports in self._ports.items() if not ports}
        for port in (port for port in fabric.circuit_ports if port.switch in unlinked):
            self._ports[port.switch].append(port.number)

    def run(self, connection: Connection) -> Task[None]:
        """Only while the switch takes our writes."""
        name, identity = connection.name, (connection.model, connection.tables)
        known_as, found = self._found.get(name, (None, Capabilities()))
        if known_as != identity or found.table_features:  # a reboot undoes table features
            ports = [n for n in self._ports[name] if n in connection.ports] or self._ports[name]
            trial = Trial(self._clock, self._switches, connection, ports)
            needed_features, found = found.table_features, (yield from trial.run())
            found = replace(found, table_features=found.table_features or needed_features)
            if self._switches.online.get(name) is not connection:
                return
            self._found[name] = identity if trial.conclusive else None, found
            log.debug("switch %s refused, on trial: %s", name, trial.refusals)
        self._settle(connection, found)

    def reconsider(self, connection: Connection) -> Task[None]:
        """The switch has refused a real entry."""
        name, error, before = connection.name, connection.refusal or "", connection.capabilities
        yield from self._switches.learn_features([connection])  # it may have been too busy before
        known_as, found = self._found.get(name, (None, before))
        if "TABLE_FULL" in error and known_as:
            return
        self._found[name] = None, found
        yield from self.run(connection)
        known_as, found = self._found[name]
        now = connection.capabilities
        if (now.pipeline, now.buckets) == (before.pipeline, before.buckets):
            connection.ruled_out |= _less(before, error)
        self._settle(connection, found)
        if connection.capabilities.pipeline != before.pipeline:
            kind = connection.capabilities.pipeline
            log.warning("switch %s steps down to the %s pipeline, after %s", name, kind, error)

    def _settle(self, connection: Connection, found: Capabilities) -> None:
        """The fabric file, the switch's own report and its refusals can each only take away."""
        switch, racks = self._fabric.nodes[connection.name], len(self._fabric.racks)
        said = connection.features or m.GroupFeatures(True, True, 1 << 30)
        groups, less = switch.max_groups or said.max_groups, connection.ruled_out
        failover = said.fast_failover if switch.fast_failover is None else switch.fast_failover
        failover &= groups >= 5 * racks and bool(less.get("fast_failover", True))
        buckets = min(found.buckets, less.get("buckets", MOST_BUCKETS))
        connection.capabilities = self._switches.capabilities[connection.name] = replace(
            found,
            one_table=found.one_table or switch.tables == 1,
            buckets=buckets if said.select and groups >= 2 * racks else 0,
            watches=found.watches and (said.watches or bool(switch.fast_failover)),
            fast_failover=found.fast_failover and failover,
        )
        if not found.cookies and not connection.cookie_table:
            connection.cookie_table = CookieTable()


def _less(had: Capabilities, error: str) -> dict[str, int]:
    """What to do without, when the entries fit one by one but not all together."""
    if "OUT_OF_BUCKETS" in error:
        return {"buckets": had.buckets // 4}
    if "OFPGMFC" not in error or "GROUP_EXISTS" in error or "UNKNOWN_GROUP" in error:
        return {}
    return {"fast_failover": False} if had.pipeline == "full" else {"buckets": 0}
