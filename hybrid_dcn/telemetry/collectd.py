"""collectd's two formats, the network plugin's binary one and write_http's JSON."""

from __future__ import annotations

import hashlib
import hmac
import struct
from functools import lru_cache
from typing import Literal, NamedTuple

from cryptography.hazmat.decrepit.ciphers.modes import OFB
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from pydantic import BaseModel, TypeAdapter, ValidationError

from hybrid_dcn.domain.vm_series import MalformedError

_TIME, _TYPE_INSTANCE, _VALUES, _FINE_TIME = 1, 5, 6, 8
_SIGNATURE, _ENCRYPTED = 0x200, 0x210
_HMAC_BYTES, _VECTOR_BYTES, _DIGEST_BYTES = 32, 16, 20
_LAYOUTS = (">Q", "<d", ">q", ">Q")  # counter, gauge, derive, absolute
_PART = struct.Struct(">HH")


class Reading(NamedTuple):
    host: str
    plugin: str
    plugin_instance: str
    type: str
    type_instance: str
    time_s: float
    values: tuple[float, ...]  # NaN where collectd has none


def parse_datagram(data: bytes, password: bytes | None = None) -> list[Reading]:
    if password is not None:
        data = _unlocked(data, password)
    names = [""] * (_TYPE_INSTANCE + 1)
    readings, time_s, at, size = [], 0.0, 0, len(data)
    try:
        while at < size:
            kind, length = _PART.unpack_from(data, at)
            body, at = data[at + 4 : at + length], at + length
            if length < 4 or at > size:
                raise MalformedError("a part's length is wrong")
            if kind == _VALUES:
                host, _, plugin, instance, type_, state = names
                readings.append(
                    Reading(host, plugin, instance, type_, state, time_s, _values(body))
                )
            elif kind in (_TIME, _FINE_TIME):
                time_s = struct.unpack(">Q", body)[0] / (2**30 if kind == _FINE_TIME else 1)
            elif kind <= _TYPE_INSTANCE:
                if body[-1:] != b"\0":
                    raise MalformedError("a name has no end")
                names[kind] = body[:-1].decode(errors="replace")
            elif kind == _ENCRYPTED:
                raise MalformedError("it is encrypted, and there is no password_file")
    except struct.error as error:
        raise MalformedError(f"not collectd's format: {error}") from None
    return readings


def _values(body: bytes) -> tuple[float, ...]:
    count = int.from_bytes(body[:2])
    if not 0 < count <= 64 or len(body) != 2 + 9 * count:
        raise MalformedError("a list of values has the wrong length")
    return tuple([read(body, at)[0] for read, at in _readers(body[2 : 2 + count])])


@lru_cache(maxsize=256)
def _readers(kinds: bytes) -> list[tuple]:
    if max(kinds) >= len(_LAYOUTS):
        raise MalformedError("a value is of an unknown kind")
    first = 2 + len(kinds)
    return [(struct.Struct(_LAYOUTS[k]).unpack_from, first + 8 * i) for i, k in enumerate(kinds)]


def _unlocked(data: bytes, password: bytes) -> bytes:
    """Decrypts a datagram, or checks its HMAC-SHA-256 of the user's name and all that follows."""
    kind, body = int.from_bytes(data[:2]), data[_PART.size :]
    if kind == _ENCRYPTED:
        return _decrypted(body, password)
    expected = hmac.digest(password, body[_HMAC_BYTES:], "sha256")
    if kind != _SIGNATURE or not hmac.compare_digest(body[:_HMAC_BYTES], expected):
        raise MalformedError("it is not signed with the password")
    return data


def _decrypted(body: bytes, password: bytes) -> bytes:
    """The layout is a user name, an IV, and then, under AES-256, a SHA-1 and the parts."""
    rest = body[2 + int.from_bytes(body[:2]) :]
    if len(rest) > _VECTOR_BYTES:
        cipher = Cipher(
            algorithms.AES(hashlib.sha256(password).digest()), OFB(rest[:_VECTOR_BYTES])
        )
        plain = cipher.decryptor().update(rest[_VECTOR_BYTES:])
        digest, parts = plain[:_DIGEST_BYTES], plain[_DIGEST_BYTES:]
        if hmac.compare_digest(digest, hashlib.sha1(parts).digest()):
            return parts
    raise MalformedError("it is not encrypted with the password")


class _Posted(BaseModel):
    host: str
    plugin: str
    plugin_instance: str = ""
    type: str
    type_instance: str = ""
    time: float
    values: list[float | None]
    dstypes: list[Literal["counter", "gauge", "derive", "absolute"]]


_POST = TypeAdapter(list[_Posted])


def parse_post(body: bytes) -> list[Reading]:
    try:
        return [_reading(posted) for posted in _POST.validate_json(body)]
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise MalformedError(f"{place}: {first['msg']}") from None


def _reading(posted: _Posted) -> Reading:
    if len(posted.values) != len(posted.dstypes):
        raise MalformedError("values and dstypes differ in length")
    for value, kind in zip(posted.values, posted.dstypes, strict=True):
        # Rates still call themselves totals, and differencing them would give nonsense.
        if kind != "gauge" and (value is None or not value.is_integer()):
            raise MalformedError("totals must be whole numbers; set StoreRates false")
    return Reading(
        posted.host,
        posted.plugin,
        posted.plugin_instance,
        posted.type,
        posted.type_instance,
        posted.time,
        tuple(float("nan") if value is None else value for value in posted.values),
    )
