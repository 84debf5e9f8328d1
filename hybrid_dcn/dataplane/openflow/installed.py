"""What one switch holds of ours, and the fewest messages that change it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from hybrid_dcn.dataplane.openflow.messages import (
    Ask,
    DeleteGroup,
    DeleteRule,
    Group,
    Message,
    PutGroup,
    Rule,
    SelectGroup,
)
from hybrid_dcn.dataplane.openflow.rules import Entry

# What refers to a group must come after it and go before it.
_TURNS, _SELECT_GROUPS, _FAILOVER_GROUPS, _RULES, _OLD_RULES, _OLD_FAILOVER, _OLD_SELECT = range(7)


class Installed:
    """Entries are kept in sections, such as a rack's route or a host, each replaced as a whole."""

    def __init__(self, cookies: Iterable[int], groups: Iterable[Group], watches: bool) -> None:
        self._watches = watches
        self.groups = {group.id: group for group in groups}
        self.counted: dict[int, str] = {}  # the rack that each counting rule's cookie stands for
        self._cookies = set(cookies)
        self._sections: dict[Hashable, tuple[Entry, ...]] = {}
        self._pending: defaultdict[int, list[Message]] = defaultdict(list)

    def put(self, section: Hashable, entries: Iterable[Entry]) -> None:
        old, new = self._sections.pop(section, ()), tuple(entries)
        if new:
            self._sections[section] = new
        for entry in new:
            if isinstance(entry, Rule):
                self._put_rule(entry)
            else:
                self.put_group(entry)
        if old:
            self._delete_rules(_cookies(old) - _cookies(new))
            self._delete_groups(_group_ids(old) - _group_ids(new))

    def put_group(self, group: Group) -> None:
        if not self._watches and isinstance(group, SelectGroup) and group.ports:
            group = group._replace(watches=False)
        held = self.groups.get(group.id)
        if held != group:
            self.groups[group.id] = group
            phase = _SELECT_GROUPS if isinstance(group, SelectGroup) else _FAILOVER_GROUPS
            self._pending[phase].append(PutGroup(group, exists=held is not None))

    def sweep(self) -> None:
        """Delete what an earlier controller left and no section wants."""
        wanted = [entry for entries in self._sections.values() for entry in entries]
        self._delete_rules(self._cookies - _cookies(wanted))
        self._delete_groups(self.groups.keys() - _group_ids(wanted))

    def flush(self) -> list[Message]:
        """A switch may reorder messages that no barrier separates."""
        messages: list[Message] = []
        for phase in sorted(self._pending):
            messages += [Ask("barrier"), *self._pending.pop(phase)]
        return messages[1:]

    def _put_rule(self, rule: Rule) -> None:
        if rule.counts is not None:
            self.counted[rule.cookie] = rule.counts
        if rule.cookie not in self._cookies:
            self._cookies.add(rule.cookie)
            early = rule.turns_back and _FAILOVER_GROUPS not in self._pending
            self._pending[_TURNS if early else _RULES].append(rule)

    def _delete_rules(self, cookies: set[int]) -> None:
        for cookie in sorted(cookies):
            self._cookies.discard(cookie)
            self.counted.pop(cookie, None)
            self._pending[_OLD_RULES].append(DeleteRule(cookie))

    def _delete_groups(self, ids: set[int]) -> None:
        for stale in sorted(ids):
            phase = (
                _OLD_SELECT if isinstance(self.groups.pop(stale), SelectGroup) else _OLD_FAILOVER
            )
            self._pending[phase].append(DeleteGroup(stale))


def _cookies(entries: Iterable[Entry]) -> set[int]:
    return {entry.cookie for entry in entries if isinstance(entry, Rule)}


def _group_ids(entries: Iterable[Entry]) -> set[int]:
    return {entry.id for entry in entries if isinstance(entry, Group)}
