"""The operator's orders: each is checked, stored, put in force, and ends on record.

Orders are taken one at a time, and none is in force before it is stored. One that edits the intent
is then `done`. An approval or a rollback is `accepted` until the control loop ends it as `done` or
`failed`; it outlives a restart. An order that makes no sense is `refused`.

The controller gives itself one order, a freeze, when it cannot tell what the operator wants of
this equipment. That is in force at once, whether or not it can be stored.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.base.text import some
from hybrid_dcn.control.advice import OURSELVES, Proposal
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.dataplane.interface import DataPlane
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, Order, Record, StoreIntent
from hybrid_dcn.domain.site import Site, carry_over, without_mode
from hybrid_dcn.domain.stored_state import FROZE_BECAUSE, StoredState

log = logging.getLogger(__name__)

RETRY_S = 3.0  # sooner ends a fault's after-effects sooner, and asks a broken device more often
THE_FILE = "the fabric file"

Edit = Callable[[Intent], Mapping[str, object]]  # from the intent in force to the changed fields
_Result = TypeVar("_Result")


class NotStored(RunError):
    """The order could not be stored, so it is not in force."""


class Orders:
    def __init__(
        self,
        loop: ControlLoop,
        dataplane: DataPlane,
        clock: Clock,
        call: Callable[[requests.Request], Task[Any]],
        stored: StoredState,
    ) -> None:
        self._loop, self._dataplane, self._clock, self._call = loop, dataplane, clock, call
        self._stored, self._count = stored, stored.orders
        self.site = Site.of(loop.fabric, stored.site)
        self.freeze_reason = stored.freeze_reason
        self._unstored: str | None = None  # who changed the intent in force, if the store lacks it
        self._site_checked = self._busy = False
        self._site_stored = stored.site
        self._apply(stored.intent, OURSELVES)

    def take_over(self) -> None:
        """Fit the stored orders to the fabric file as it is now, and resume what was under way."""
        loop, stored = self._loop, self._stored
        intent, doubt = carry_over(stored.intent, stored.site, self.site, loop.fabric)
        if stored.file_mode != loop.fabric.mode:  # the edit to the file is the newer wish
            intent = without_mode(intent)
        if intent != stored.intent or (intent.mode and stored.file_mode != loop.fabric.mode):
            self._apply(intent, THE_FILE)
            self._unstored = THE_FILE
        if doubt and stored.intent != Intent():
            self.freeze(doubt)
        unchanged = stored.site in (None, self.site)
        if change := stored.interrupted:
            loop.unrecorded.append(replace(change, state="interrupted"))
            if unchanged:
                reason = f"finishing change {change.id}, which a restart interrupted"
                loop.order = Proposal(change.after, reason, change.expected_gain)
        for order in stored.open_orders:
            loop.end_order("failed", "a later order replaced it")
            loop.order = Proposal(order.circuits or (), order.what, order.gain, order.who, order.id)
            if not unchanged:
                loop.end_order("failed", "the fabric file changed before it was carried out")

    def check_site(self) -> None:
        """Once the switches have said whether they are emulated, and before anything moves."""
        emulated, before = bool(self._dataplane.emulation), self.site.emulated
        if before not in (None, emulated):
            self._loop.end_order("failed", "it was given for other switches")
            if self._loop.intent != Intent():
                self._apply(without_mode(self._loop.intent), OURSELVES)
                kind = "an emulation" if before else "real switches, and these are emulated"
                self.freeze(f"the stored orders were given for {kind}")
        self.site, self._site_checked = self.site.model_copy(update={"emulated": emulated}), True

    def freeze(self, reason: str) -> None:
        if self.freeze_reason != reason:
            log.error("frozen, because %s; check the orders, then run `xweaver unfreeze`", reason)
            self._apply(self._loop.intent.model_copy(update={"frozen": True}), OURSELVES)
            self.freeze_reason, self._unstored = reason, FROZE_BECAUSE + reason

    def edit_intent(self, edit: Edit, who: str, what: str) -> Task[Intent]:
        """`what` describes it for the record, should it be refused."""

        def carry_out() -> Task[Intent]:
            before = self._loop.intent
            yield from self._edit(edit, who)
            done = Order(self._next_id(), who, self._loop.intent.describe(before) or what, "done")
            self._loop.unrecorded.append(done)
            return self._loop.intent

        return self._in_turn(carry_out(), who, what)

    def approve(self, number: int, who: str) -> Task[Proposal]:
        def carry_out() -> Task[Proposal]:
            advice = self._loop.advice
            if not advice or advice.id != number:
                now = f"the advice now is number {advice.id}" if advice else "there is none now"
                raise InputError(f"advice {number} does not stand: {now}")
            self._require_free_optics()
            return (yield from self._accept(replace(advice, who=who)))

        return self._in_turn(carry_out(), who, f"approving advice {number}")

    def roll_back(self, change: Change | None, who: str, what: str) -> Task[Proposal]:
        """Go back to the circuits before `change`. Mode auto would redo it, so becomes approve."""

        def carry_out() -> Task[Proposal]:
            loop = self._loop
            if change is None:
                raise InputError("there is no such change to roll back")
            self._require_free_optics()
            if gone := sorted({rack for pair in change.before for rack in pair} - racks):
                raise InputError(f"change {change.id} was of racks that are gone: {some(gone)}")
            if loop.mode == "auto":
                yield from self._edit(lambda _: {"mode": "approve"}, who)
            later = loop.changes - change.id
            reason = f"rolling back change {change.id}" + f", and {later} after it" * (later > 0)
            return (yield from self._accept(Proposal(change.before, reason, who=who)))

        racks = self._loop.fabric.racks.keys()
        return self._in_turn(carry_out(), who, what)

    def keep_stored(self) -> Task[None]:
        """Write what is in force and not yet on record, for as long as that takes."""
        while True:
            yield Until(lambda: self._has_unstored() and not self._busy)
            self._busy = True
            stored = yield from self._store_rest()
            self._busy = False
            if not stored:
                yield Until(deadline=self._clock.now + RETRY_S)

    def watch_for_lost_state(self) -> Task[None]:
        if self._stored.is_new:
            yield Until(lambda: self._dataplane.inherited)
            self.freeze("the state folder is new, and the switches hold earlier rules")

    def release_retired_ports(self) -> Task[None]:
        """Unpatch our circuits to ports that have left the fabric file, once no route uses them."""
        loop = self._loop
        while self.site.retired:
            yield Until(lambda: loop.plan is not None)
            yield Until(deadline=self._clock.now + loop.fabric.control.drain_s)
            unpatch = loop.may_switch and not self._dataplane.stuck
            left = yield from self._call(requests.Release(self.site.retired, unpatch))
            if left is not None and left != self.site.retired:
                self.site = self.site.model_copy(update={"retired": left})
                loop.recheck()
            yield Until(deadline=self._clock.now + RETRY_S)

    def _in_turn(self, carry_out: Task[_Result], who: str, what: str) -> Task[_Result]:
        yield Until(lambda: not self._busy)
        self._busy = True
        try:
            return (yield from carry_out)
        except InputError as mistake:
            refused = Order(self._next_id(), who, what, "refused", str(mistake))
            self._loop.unrecorded.append(refused)
            raise
        except NotStored:
            failed = Order(self._next_id(), who, what, "failed", "it could not be stored")
            self._loop.unrecorded.append(failed)
            raise
        finally:
            self._busy = False

    def _edit(self, edit: Edit, who: str) -> Task[None]:
        loop = self._loop
        # A freeze of our own goes first, or a restart would not know its reason.
        if self._unstored and not (yield from self._store_rest()):
            raise NotStored
        intent = loop.intent.edited(loop.fabric, edit(loop.intent))
        if not (yield from self._call(StoreIntent(intent, who))):
            raise NotStored
        froze_meanwhile = {"frozen": True} if self._unstored else {}
        self._apply(intent.model_copy(update=froze_meanwhile), who)

    def _accept(self, proposal: Proposal) -> Task[Proposal]:
        order = replace(proposal, id=self._count + 1)
        if not (yield from self._call(Record(order.as_order("accepted")))):
            raise NotStored
        self._loop.order, self._count = order, order.id
        return order

    def _require_free_optics(self) -> None:
        loop = self._loop
        if not loop.may_switch:
            why = "frozen" if loop.intent.frozen else "in mode observe"
            raise InputError(f"the optics cannot move while the controller is {why}")
        if loop.order and loop.order.id:
            raise InputError(f"order {loop.order.id} is still being carried out")

    def _apply(self, intent: Intent, who: str) -> None:
        self._loop.set_intent(intent, who)
        self._dataplane.set_intent(intent)
        if not intent.frozen:
            self.freeze_reason = None

    def _next_id(self) -> int:
        self._count += 1
        return self._count

    def _has_unstored(self) -> bool:
        return bool(self._unstored or self._loop.unrecorded or self._site_is_unstored())

    def _site_is_unstored(self) -> bool:
        """A new state stays new until its switches have been seen."""
        return self.site != self._site_stored and (self._site_checked or not self._stored.is_new)

    def _store_rest(self) -> Task[bool]:
        """The intent before the site, since the old site is what tells a restart to freeze."""
        while who := self._unstored:
            self._unstored = None
            if not (yield from self._call(StoreIntent(self._loop.intent, who))):
                self._unstored = self._unstored or who
                return False
        if self._site_is_unstored():
            site = self.site
            if not (yield from self._call(Record(site))):
                return False
            self._site_stored = site
        unrecorded = self._loop.unrecorded
        while unrecorded:
            entry = unrecorded.popleft()
            if not (yield from self._call(Record(entry))):
                unrecorded.appendleft(entry)
                return False
        return True
