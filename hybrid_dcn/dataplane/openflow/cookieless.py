"""Cookies for a switch that keeps none.

Everything else knows a rule by its cookie. Such a switch knows it only by its place: its table,
priority and match. This translates both ways, so that a deletion by cookie, which the switch would
apply to every rule, never reaches it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hybrid_dcn.dataplane.openflow import messages as m

OUR_PRIORITIES = range(20_000, 22_000)


class CookieTable:
    def __init__(self) -> None:
        self._cookies: dict[m.RulePlace, int] = {}
        self._places: dict[int, m.RulePlace] = {}

    def to_switch(self, messages: Iterable[m.Message]) -> Iterator[m.Message]:
        for message in messages:
            if isinstance(message, m.DeleteRule):
                if place := self._places.pop(message.cookie, None):
                    del self._cookies[place]
                    yield m.DeleteRuleAt(place)
            elif isinstance(message, m.Ask) and message.subject in m.COOKIES_ASKED:
                yield replace(message, subject="all_rules")
            else:
                if isinstance(message, m.Rule) and message.tag == m.COOKIE_TAG:
                    self._note(message.place, message.cookie)
                yield message

    def from_switch(self, subject: m.Subject, listed: list[m.RuleStats]) -> list[m.RuleStats]:
        """The rules that `subject` asked for, each with the cookie that it would have."""
        wanted, mask = m.COOKIES_ASKED[subject]
        rules = []
        for rule in listed:
            read = m.Rule(rule.table, rule.priority, tuple(rule.match.items()), rule.actions)
            cookie = self._cookies.get(read.place, 0)
            is_ours = cookie or rule.priority in OUR_PRIORITIES
            # It may be an earlier controller's, or one whose replacement was refused.
            if subject == "rules" and is_ours and (cookie ^ read.cookie) & m.COOKIE_DIGEST:
                self._note(read.place, cookie := read.cookie)
            if cookie & mask == wanted:
                rules.append(rule._replace(cookie=cookie))
        return rules

    def _note(self, place: m.RulePlace, cookie: int) -> None:
        self._places.pop(self._cookies.get(place, 0), None)
        self._cookies[place], self._places[cookie] = cookie, place
