"""What one switch holds of ours, and the fewest messages that change it.

Entries are given in sections, such as a rack's route or a host, and each section is replaced as a
whole. A rule is first fitted to what the switch takes. On a switch with no groups, the groups exist
only here: a rule that leads to one is given one of its ports, and is rewritten when that changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow.capabilities import Capabilities
from hybrid_dcn.dataplane.openflow.messages import (
    Action,
    Ask,
    DeleteGroup,
    DeleteRule,
    FailoverGroup,
    Group,
    Message,
    PutGroup,
    Rule,
    SelectGroup,
)
from hybrid_dcn.dataplane.openflow.rules import Entry

# What refers to a group must come after it and go before it.
_FIRST = -1
_EARLY, _SELECT_GROUPS, _FAILOVER_GROUPS, _RULES, _OLD_RULES, _OLD_FAILOVER, _OLD_SELECT = range(7)


class Counted(NamedTuple):
    rack: str  # that the rule's bytes are bound for
    key: int  # of its place, since a rule that takes another's place inherits the counters


class Installed:
    def __init__(
        self, cookies: Iterable[int], groups: Iterable[Group], capabilities: Capabilities
    ) -> None:
        self._capabilities, self._has_groups = capabilities, capabilities.pipeline != "single-path"
        self.groups = {group.id: group for group in groups}
        self.counted: dict[int, Counted] = {}  # by cookie
        self._cookies = set(cookies)
        self._sections: dict[Hashable, tuple[Entry, ...]] = {}
        self._pending: defaultdict[int, list[Message]] = defaultdict(list)
        self._new_groups: set[int] = set()  # since the last flush
        self._held_as: dict[int, int] = {}  # the cookies of rules that had to be altered to fit
        # With no groups: the port that stands for each, and the rules that lead to it.
        self._port_of: dict[int, int | None] = {}
        self._leading_to: defaultdict[int, dict[int, Rule]] = defaultdict(dict)

    def holds(self, rule: Rule) -> bool:
        return rule.cookie in self._cookies

    def put(self, section: Hashable, entries: Iterable[Entry]) -> None:
        old, new = self._sections.pop(section, ()), tuple(entries)
        if new:
            self._sections[section] = new
        unwanted = self._forget(old, kept=new) if old else set()
        for entry in new:
            if isinstance(entry, Rule):
                self._put_rule(entry)
            else:
                self.put_group(entry)
        if old:
            self._delete_rules(unwanted - self._cookies_of(new))
            self._delete_groups((_group_ids(old) - _group_ids(new)) & self.groups.keys())

    def put_first(self, messages: Iterable[Message]) -> None:
        """What rules rely on, and is not read back, such as meters."""
        self._pending[_FIRST] += messages

    def put_group(self, group: Group) -> None:
        if isinstance(group, SelectGroup):
            if not self._has_groups:
                self._choose_port(group)
                return
            if group.ports and not self._capabilities.watches:
                group = group._replace(watches=False)
        held = self.groups.get(group.id)
        if held is not group and held != group:
            self.groups[group.id] = group
            if held is None:
                self._new_groups.add(group.id)
            phase = _SELECT_GROUPS
            if isinstance(group, FailoverGroup):  # it leaves a group before that one changes
                narrows = isinstance(held, FailoverGroup) and held.buckets[1:] == group.buckets
                phase = _EARLY if narrows else _FAILOVER_GROUPS
            self._pending[phase].append(PutGroup(group, exists=held is not None))

    def sweep(self) -> None:
        """Delete what an earlier controller left and no section wants.

        The new rules go first, each before those that it overrides or that lead to its table, so
        that none takes packets from an old rule that it was not meant for.
        """
        if _RULES in self._pending:
            self._pending[_RULES].sort(key=_precedence, reverse=True)
        wanted = [entry for entries in self._sections.values() for entry in entries]
        self._delete_rules(self._cookies - self._cookies_of(wanted))
        self._delete_groups(self.groups.keys() - (_group_ids(wanted) if self._has_groups else ()))

    def flush(self) -> list[Message]:
        """A switch may reorder messages that no barrier separates."""
        messages: list[Message] = []
        for phase in sorted(self._pending):
            messages += [Ask("barrier"), *self._pending.pop(phase)]
        self._new_groups.clear()
        return messages[1:]

    def _forget(self, old: Iterable[Entry], kept: Iterable[Entry]) -> set[int]:
        """The cookies under which the switch holds those of the old rules that are not kept."""
        staying = {entry.cookie for entry in kept if isinstance(entry, Rule)}
        gone = [entry for entry in old if isinstance(entry, Rule) and entry.cookie not in staying]
        for rule in gone:
            self._leading_to.get(_group_of(rule) or 0, {}).pop(rule.cookie, None)
        return {self._held_as.pop(rule.cookie, rule.cookie) for rule in gone} & self._cookies

    def _choose_port(self, group: SelectGroup) -> None:
        port = single_port(group)
        if self._port_of.get(group.id) != port:
            self._port_of[group.id] = port
            for rule in self._leading_to[group.id].values():
                self._put_rule(rule)

    def _put_rule(self, given: Rule) -> None:
        rule = self._capabilities.fit(given)
        if rule is None:
            return
        if not self._has_groups and (group := _group_of(rule)):
            self._leading_to[group][given.cookie] = given
            rule = without_group(rule, self._port_of.get(group))
        if rule is not given:
            before = self._held_as.get(given.cookie, rule.cookie)
            self._held_as[given.cookie] = rule.cookie
            if before != rule.cookie:  # the new rule takes its place
                self._cookies.discard(before)
                self.counted.pop(before, None)
        if rule.counts is not None:
            self.counted[rule.cookie] = Counted(rule.counts, hash(rule.place))
        if rule.cookie not in self._cookies:
            self._cookies.add(rule.cookie)
            early = rule.before_groups and _group_of(rule) not in self._new_groups
            self._pending[_EARLY if early else _RULES].append(rule)

    def _cookies_of(self, entries: Iterable[Entry]) -> set[int]:
        return {self._held_as.get(e.cookie, e.cookie) for e in entries if isinstance(e, Rule)}

    def _delete_rules(self, cookies: set[int]) -> None:
        for cookie in sorted(cookies):
            self._cookies.discard(cookie)
            self.counted.pop(cookie, None)
            self._pending[_OLD_RULES].append(DeleteRule(cookie))

    def _delete_groups(self, ids: set[int]) -> None:
        for stale in sorted(ids):
            is_failover = isinstance(self.groups.pop(stale), FailoverGroup)
            self._pending[_OLD_FAILOVER if is_failover else _OLD_SELECT].append(DeleteGroup(stale))


def single_port(group: SelectGroup) -> int | None:
    """The low bits of a group's id are its rack's, so the racks are spread over the ports."""
    return group.ports[(group.id & 0xFFFFFF) % len(group.ports)] if group.ports else None


def without_group(rule: Rule, port: int | None) -> Rule:
    """The rule with an output to `port` for its group. With no port, it drops its packets."""
    actions = (Action("output", port) if step.kind == "group" else step for step in rule.actions)
    return replace(rule, actions=tuple(actions) if port else ())


def _precedence(message: Message) -> tuple[int, int]:
    return (message.table, message.priority) if isinstance(message, Rule) else (0, 0)


def _group_of(rule: Rule) -> int | None:
    return next((action.value for action in rule.actions if action.kind == "group"), None)


def _group_ids(entries: Iterable[Entry]) -> set[int]:
    return {entry.id for entry in entries if isinstance(entry, Group)}
