"""The store's newest rows, kept in etcd so that a standby has the orders and the log of changes.

Only the leader writes, and each write is conditional on its key in the election. `head` holds the
log's id and is rewritten with every row, so one small read tells a standby that it is behind.
A store is a copy of one log. One that is not is set aside, unless etcd has no log yet and its
controller leads: then it becomes the log.
"""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import Callable
from typing import cast

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.runtime.etcd import Etcd, EtcdError, Operation, end_of
from hybrid_dcn.runtime.state_file import READERS, Row, Table
from hybrid_dcn.runtime.store import RECENT, Store

log = logging.getLogger(__name__)

HEAD, LOG = "head", "log/"
ROWS_AT_ONCE, BYTES_AT_ONCE = 100, 1 << 19  # etcd takes 128 operations and 1.5 MB in a request


class SharedLog:
    def __init__(self, etcd: Etcd, store: Store) -> None:
        self._etcd, self._store = etcd, store
        self.revision = 0  # up to which the store has every row
        self.doubt: str | None = None  # why etcd's orders may not be the operator's last word

    def append(self, leader_key: str, table: Table, row: Row) -> None:
        etcd, head = self._etcd, str(self._store.shared_log)
        old = etcd.delete(_key(table, 0), _key(table, max(row[0] - RECENT, 0)))
        try:
            self._write([old, self._put(table, row), etcd.put(HEAD, head)], leader_key)
        except EtcdError:
            raise RunError("etcd did not confirm it") from None

    def catch_up(self, leader_key: str | None, renew: Callable[[], object]) -> bool:
        """Whether the store changed. A long copy calls `renew`, to keep the lease."""
        heads, store = self._etcd.get(HEAD), self._store
        if not heads:
            if leader_key:
                self._begin(leader_key, renew)
            return False
        shared, own = int(heads[0].value), []
        if shared != store.shared_log:
            own, self.revision = store.intents(1), 0
            store.follow(shared, afresh=bool(own or store.changes(1) or store.orders(1)))
        if heads[0].modified == self.revision:
            return False
        start = LOG
        while entries := self._etcd.get(start, end_of(LOG), self.revision, ROWS_AT_ONCE):
            tables = (cast(Table, entry.key.split("/")[1]) for entry in entries)
            rows = zip(tables, (tuple(json.loads(entry.value)) for entry in entries), strict=True)
            store.absorb([(table, row) for table, row in rows if table in READERS])
            start = entries[-1].key + "\0"
            renew()
        self.revision = heads[0].modified
        given_at, _, theirs = next(iter(store.intents(1)), (0, "", None))
        if own and own[0][0] > given_at and own[0][2] != theirs:
            self.doubt = "this controller had newer orders than etcd's, and they were set aside"
        return True

    def _begin(self, leader_key: str, renew: Callable[[], object]) -> None:
        etcd, store = self._etcd, self._store
        log.info("etcd has no log of this fabric, so it gets this controller's")
        store.follow(store.shared_log or 1 + secrets.randbelow(2**31 - 1))
        self._write([etcd.delete(LOG, end_of(LOG))], leader_key)
        batch: list[Operation] = []
        size = 0
        for table in READERS:
            for row in store.rows(table, RECENT):
                batch.append(self._put(table, row))
                size += len(str(row))
                if len(batch) == ROWS_AT_ONCE or size > BYTES_AT_ONCE:
                    self._write(batch, leader_key)
                    batch, size = [], 0
                    renew()
        self._write([*batch, etcd.put(HEAD, str(store.shared_log))], leader_key)

    def _put(self, table: Table, row: Row) -> Operation:
        return self._etcd.put(_key(table, row[0]), json.dumps(row))

    def _write(self, operations: list[Operation], leader_key: str) -> None:
        if not self._etcd.write(operations, if_exists=leader_key):
            raise RunError("this controller no longer leads")


def _key(table: Table, number: int) -> str:
    return f"{LOG}{table}/{number:012}"
