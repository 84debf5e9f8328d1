"""One fabric's keys in an etcd cluster, through whichever member answers."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from hybrid_dcn.base.errors import RunError
from topologies import Fabric

with warnings.catch_warnings(action="ignore"):  # it looks for eventlet, which warns of its own end
    from etcd3gw import Etcd3Client, Lease
    from etcd3gw.exceptions import Etcd3Exception

TIMEOUT_S = 1.0  # for each member; a lease must outlast a wait for one that hangs

Operation = dict[str, dict[str, object]]  # one step of a transaction, as etcd's gateway takes it
_Result = TypeVar("_Result")


class EtcdError(RunError):
    pass


class Entry(NamedTuple):
    key: str
    value: str
    created: int  # revisions
    modified: int


class Etcd:
    """Threads may share it. Keys are given without the fabric's prefix."""

    def __init__(self, fabric: Fabric) -> None:
        self._prefix, control = f"/xweaver/{quote(fabric.name, safe='')}/", fabric.control
        tls = control.etcd_ca_file, control.etcd_key_file, control.etcd_cert_file
        self._members = [
            Etcd3Client(url.hostname or "", url.port or 2379, url.scheme, *tls, TIMEOUT_S, "/v3/")
            for url in map(urlsplit, control.etcd)
        ]
        for member in self._members:
            member.session.trust_env = False  # a proxy would be one more thing to lose the lead by
        self._first = 0

    def grant(self, ttl_s: int) -> int:
        return self._ask(lambda member: member.lease(ttl_s).id)

    def renew(self, lease: int) -> bool:
        """False if it has run out."""
        return self._ask(lambda member: Lease(lease, member).refresh()) > 0

    def revoke(self, lease: int) -> None:
        self._ask(lambda member: Lease(lease, member).revoke())

    def get(self, start: str, end: str = "", since: int = 0, limit: int = 0) -> list[Entry]:
        """One key, or those from `start` up to `end` that changed after the revision `since`."""
        key, range_end = self._prefix + start, self._prefix + end if end else None
        found = self._ask(
            lambda member: member.get(
                key, True, range_end=range_end, limit=limit, min_mod_revision=since + 1
            )
        )
        return [
            Entry(
                bytes(about["key"]).decode().removeprefix(self._prefix),
                value.decode(),
                int(about["create_revision"]),
                int(about["mod_revision"]),
            )
            for value, about in found
        ]

    def write(self, operations: Sequence[Operation], if_exists: str | None = None) -> bool:
        """All or none. False if that key is missing. It must be safe to repeat."""
        exists = {"result": "GREATER", "target": "CREATE", "create_revision": 0}
        compare = [exists | {"key": self._key(if_exists)}] if if_exists else []
        transaction = {"compare": compare, "success": list(operations)}
        return bool(self._ask(lambda member: member.transaction(transaction)).get("succeeded"))

    def put(self, key: str, value: str, lease: int = 0) -> Operation:
        return {"request_put": {"key": self._key(key), "value": _encoded(value), "lease": lease}}

    def delete(self, start: str, end: str) -> Operation:
        return {"request_delete_range": {"key": self._key(start), "range_end": self._key(end)}}

    def _key(self, key: str) -> str:
        return _encoded(self._prefix + key)

    def _ask(self, ask: Callable[[Etcd3Client], _Result]) -> _Result:
        causes, first = [], self._first
        for nth in range(first, first + len(self._members)):
            member = self._members[nth % len(self._members)]
            try:
                answer = ask(member)
            except (Etcd3Exception, OSError, ValueError, LookupError) as error:
                causes.append(f"{member.base_url}: {getattr(error, 'detail_text', error)}")
            else:
                self._first = nth % len(self._members)
                return answer
        raise EtcdError("; ".join(causes))


def end_of(prefix: str) -> str:
    """The first key after all that begin with this, which ends in a slash."""
    return prefix[:-1] + "0"


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()
