"""Carries out the journal's migrations, one at a time. Only reading back says how one ended."""

from __future__ import annotations

import logging
import time

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.orchestration.drivers.base import VmDriver, Whereabouts
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.report import Migration, MigrationState

log = logging.getLogger(__name__)

SETTLE_S = 3.0  # a request whose answer was lost may take this long to show
GIVE_UP_S = 300.0  # past the time-out, with no verdict to be had


class Mover:
    """It keeps nothing but the journal, so a new one takes up where a dead one left off."""

    def __init__(self, driver: VmDriver, journal: Journal, timeout_s: float) -> None:
        self._driver, self._journal, self._timeout_s = driver, journal, timeout_s
        journal.cancel_waiting("the orchestrator restarted")

    def advance(self) -> bool:
        """Takes the next step, without waiting. Says whether any migration is unfinished."""
        migration = self._journal.unfinished()
        if migration and migration.state == "waiting":
            self._begin(migration)
            migration = self._journal.unfinished()
        if migration:
            self._follow(migration)
        return self._journal.unfinished() is not None

    def _begin(self, migration: Migration) -> None:
        try:
            seen = self._driver.locate(migration.vm)
        except RunError as error:
            self._end(migration, "cancelled", str(error))
            return
        if seen.moving or seen.server != migration.source:
            self._end(migration, "cancelled", f"it is no longer at rest on {migration.source}")
            return
        self._journal.mark(migration, "running")  # first, so that a crash cannot hide the move
        try:
            self._driver.start(migration.vm, migration.target)
        except RunError as error:
            self._journal.mark(migration, "running", str(error))

    def _follow(self, migration: Migration) -> None:
        age_s = time.time() - (migration.started_s or 0)
        late, hopeless = age_s >= self._timeout_s, age_s >= self._timeout_s + GIVE_UP_S
        try:
            seen = self._driver.locate(migration.vm)
            if seen.moving and late:
                self._driver.abort(migration.vm)
        except RunError as error:
            if hopeless:
                self._end(migration, "unknown", str(error))
            raise
        if seen.moving:
            if hopeless:
                self._end(migration, "unknown", "it neither finished nor stopped when told to")
        elif seen.server == migration.target:
            self._end(migration, "done", "")
        elif age_s >= SETTLE_S:
            self._end(migration, "timed out" if late else "failed", _failure(migration, seen))

    def _end(self, migration: Migration, state: MigrationState, detail: str) -> None:
        self._journal.mark(migration, state, detail)
        what = f"{migration.vm} from {migration.source} to {migration.target}"
        log.info("moving %s: %s (%s)", what, state, detail or migration.reason)
        if state != "done":  # the later moves may count on the room that this one would leave
            self._journal.cancel_waiting(f"{migration.vm} did not move")


def _failure(migration: Migration, seen: Whereabouts) -> str:
    place = f"it runs on {seen.server}" if seen.server else "it is not running"
    return "; ".join(filter(None, (migration.detail or seen.detail, place)))
