"""What outlives the controller, in SQLite: the operator's orders, and the log of changes.

No trouble with the file stops the controller from starting. A damaged one is set aside, and what
can be read of it is kept. While the disk takes no writes, the state is read from a copy in memory
and writes fail, so the optics stay still. `check` finds out when that is over.

Under etcd each row goes to `replicate` first, and is stored once that has it.
"""

from __future__ import annotations

import json
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple
from itertools import takewhile
from pathlib import Path

from hybrid_dcn.base import green_threads
from hybrid_dcn.base.database import DamagedDatabase, UnusableDatabase
from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.files import damaged_files, set_aside
from hybrid_dcn.base.state_folder import claim
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, Order, TopologyVersion
from hybrid_dcn.domain.site import Site
from hybrid_dcn.domain.stored_state import FROZE_BECAUSE, StoredState
from hybrid_dcn.runtime import state_file
from hybrid_dcn.runtime.state_file import Row, Table, change_of, intent_of, order_of, topology_of
from topologies.fabric import Mode

FILE_NAME = "state.sqlite"
ROWS_KEPT = 100_000  # in each log
RECENT = 1000  # rows that a restart looks at, such as the changes that count against the hourly cap
_TROUBLE = UnusableDatabase, sqlite3.Error, OSError


class Store:
    """Threads may share it. While it is open, no other controller can have the same folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path, self._lock = folder, folder / FILE_NAME, threading.RLock()
        self.error: str | None = None  # why the file takes no writes, if it does not
        self.refusal = ""  # why the last write that failed did
        self.replicate: Callable[[Table, Row], None] | None = None  # raises RunError
        self._on_disk, self._unfit_as = True, ""  # how to label the file, if it must be set aside
        self._db: sqlite3.Connection
        self._found_damage = False
        self._damaged: list[Path] = []
        with ExitStack() as held:
            held.enter_context(claim(folder))
            self._open()
            self._held = held.pop_all()
        self.check()

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._held.close()

    def problems(self) -> Iterator[str]:
        if self.error:
            effect = "only etcd keeps the log" if self.replicate else "the optics stay still"
            yield f"{effect}, since changes cannot be logged: {self.error}"
        for path in self._damaged:
            yield f"a damaged file was set aside; delete or move it to clear this: {path}"

    def check(self) -> None:
        """Now and then: see whether the disk is back, and what has been set aside."""
        with self._lock:
            if self.error or not self._on_disk:
                green_threads.run_blocking(self._reopen)
            if self._found_damage and self._on_disk:
                self._db.close()
                self._salvage(damaged=True)
                green_threads.run_blocking(self._reopen)
        self._damaged = damaged_files(self.folder)

    def recall(self) -> StoredState:
        intents, changes = self.rows("intents", RECENT), self.changes(RECENT)
        orders, sites = [order for _, order in self.orders(RECENT)], self.rows("sites", 1)
        frozen = takewhile(lambda row: intent_of(row).frozen, intents)
        reasons = (row[2] for row in frozen if row[2].startswith(FROZE_BECAUSE))
        last = changes[0][1] if changes else None
        return StoredState(
            intent=intent_of(intents[0]) if intents else Intent(),
            file_mode=intents[0][4] if intents else None,
            freeze_reason=next(reasons, "").removeprefix(FROZE_BECAUSE) or None,
            changes=last.id if last else 0,
            topology=self.topology_at(),
            interrupted=last if last and last.state == "started" else None,
            recent=tuple((c, max(time.time() - when, 0)) for when, c in reversed(changes)),
            orders=orders[0].id if orders else 0,
            open_orders=tuple(order for order in reversed(orders) if order.state == "accepted"),
            site=state_file.site_of(sites[0]) if sites else None,
            is_new=sites == [state_file.NEW_STATE],
            identity=f"{socket.gethostname()}:{self._path.resolve()}",
        )

    def save_intent(self, intent: Intent, who: str, file_mode: Mode) -> bool:
        row = self._next_id("intents"), time.time(), who, intent.model_dump_json(), file_mode
        return self._write("intents", row, durable=True)

    def record(self, entry: Change | Order | Site) -> bool:
        """A change or an order replaces any of the same id, and keeps its time."""
        if isinstance(entry, Site):
            return self._write("sites", (self._next_id("sites"), entry.model_dump_json()))
        table: Table = "changes" if isinstance(entry, Change) else "orders"
        cells = [json.dumps(cell) if isinstance(cell, tuple) else cell for cell in astuple(entry)]
        earlier = self._select(f"SELECT time FROM {table} WHERE id = ?", entry.id)
        began = earlier[0][0] if earlier else time.time()
        return self._write(table, (*cells, began), durable=entry.state == "accepted")

    def record_topology(self, topology: TopologyVersion) -> bool:
        row = topology.version, time.time(), json.dumps(topology.circuits)
        return self._write("topologies", row)

    def changes(self, limit: int, before: int = 1 << 62) -> list[tuple[float, Change]]:
        """Newest first, each with the Unix time at which it began."""
        return [(row[-1], change_of(row)) for row in self.rows("changes", limit, before)]

    def orders(self, limit: int, before: int = 1 << 62) -> list[tuple[float, Order]]:
        return [(row[-1], order_of(row)) for row in self.rows("orders", limit, before)]

    def intents(self, limit: int) -> list[tuple[float, str, Intent]]:
        return [(row[1], row[2], intent_of(row)) for row in self.rows("intents", limit)]

    def topology_at(self, unix_s: float | None = None) -> TopologyVersion:
        """By default the latest, whatever the clock has done since."""
        then = "SELECT * FROM topologies WHERE time <= ? ORDER BY time DESC, id DESC LIMIT 1"
        rows = self.rows("topologies", 1) if unix_s is None else self._select(then, unix_s)
        return topology_of(rows[0]) if rows else TopologyVersion()

    def rows(self, table: Table, limit: int, before: int = 1 << 62) -> list[Row]:
        query = f"SELECT * FROM {table} WHERE id < ? ORDER BY id DESC LIMIT ?"
        return self._select(query, before, limit)

    @property
    def shared_log(self) -> int:
        """The id of the log in etcd that this is a copy of, or 0."""
        return int(self._select("PRAGMA application_id")[0][0])

    def follow(self, shared_log: int, afresh: bool = False) -> None:
        """Be a copy of this log from now on. `afresh` sets the present rows aside."""
        with self._lock:
            if afresh:
                self._db.close()
                self._db, self._on_disk, self._unfit_as = state_file.in_memory(), False, "replaced"
            self._commit_somewhere(lambda db: db.execute(f"PRAGMA application_id = {shared_log}"))
        self.check()

    def absorb(self, rows: Sequence[tuple[Table, Row]]) -> None:
        """Rows that etcd has. They go into memory if the disk will not take them."""

        def append_all(db: sqlite3.Connection) -> None:
            for table, row in rows:
                _append(db, table, row)

        with self._lock:
            self._commit_somewhere(append_all)

    def _open(self) -> None:
        try:
            self._db = self._open_file()
        except _TROUBLE as trouble:
            self._salvage(damaged=isinstance(trouble, DamagedDatabase))
            return
        try:
            self.recall()
        except (RunError, *state_file.UNREADABLE):
            self._db.close()
            self._salvage(damaged=True)

    def _open_file(self) -> sqlite3.Connection:
        return state_file.open_file(self._path)

    def _salvage(self, damaged: bool) -> None:
        self._db, lost = state_file.salvage(self._path)
        self._on_disk, self._unfit_as = False, "damaged" if damaged or lost else ""
        if "intents" in lost:
            older = self.intents(1)
            lists = older[0][2].model_dump(exclude={"mode", "frozen"}) if older else {}
            who = f"{FROZE_BECAUSE}the newest orders in {FILE_NAME} could not be read"
            frozen = Intent(frozen=True, **lists).model_dump_json()
            with self._db:
                row = self._next_id("intents"), time.time(), who, frozen, None
                state_file.put(self._db, "intents", row)

    def _reopen(self) -> None:
        """With the lock held."""
        try:
            if self._unfit_as:
                set_aside(self._path, self._unfit_as)
                self._unfit_as = ""
            with ExitStack() as undo:
                undo.callback((disk := self._open_file()).close)
                if not self._on_disk:
                    self._db.backup(disk)
                undo.pop_all()
        except _TROUBLE as trouble:
            self._note(trouble)
            self._found_damage = isinstance(trouble, DamagedDatabase)
            return
        self._db.close()
        self._db, self._on_disk, self._found_damage, self.error = disk, True, False, None

    def _note(self, trouble: Exception) -> None:
        cause = str(trouble).removeprefix(f"{self._path}: ")
        self.error = self.refusal = f"{self._path}: {cause}"

    def _next_id(self, table: Table) -> int:
        return next((row[0] for row in self.rows(table, 1)), 0) + 1

    def _select(self, query: str, *values: float) -> list[Row]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._note(error)
            raise RunError(self.refusal) from None

    def _write(self, table: Table, row: Row, durable: bool = False) -> bool:
        """Only what is `durable` outlasts a power cut. Orders need it; devices recall the rest."""
        if self.replicate:
            try:
                self.replicate(table, row)
            except RunError as error:
                self.refusal = str(error)
                return False
            self.absorb([(table, row)])
            return True
        with self._lock:
            return self._on_disk and self._commit(lambda db: _append(db, table, row), durable)

    def _commit(self, write: Callable[[sqlite3.Connection], object], durable: bool = False) -> bool:
        def transact() -> None:
            with self._db:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                write(self._db)

        try:
            green_threads.run_blocking(transact)
        except sqlite3.Error as error:
            self._note(error)
            return False
        self.error = None if self._on_disk else self.error
        return True

    def _commit_somewhere(self, write: Callable[[sqlite3.Connection], object]) -> None:
        if not self._commit(write):
            self._db.close()
            self._db, lost = state_file.salvage(self._path)
            self._on_disk, self._unfit_as = False, "damaged" if lost else ""
            self._commit(write)


def _append(db: sqlite3.Connection, table: Table, row: Row) -> None:
    state_file.put(db, table, row)
    db.execute(f"DELETE FROM {table} WHERE id <= ?", [row[0] - ROWS_KEPT])
