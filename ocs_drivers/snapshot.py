"""The file that `xweaver ocs save` writes and `restore` reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ocs_drivers.address import Address
from ocs_drivers.driver import PORT_PATTERN, LightPath
from ocs_drivers.errors import OcsUsageError
from ocs_drivers.manual import Listing

MAX_FILE_CHARS = 1 << 20
PortId = Annotated[str, Field(pattern=f"^{PORT_PATTERN}$")]


class Snapshot(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    format: Literal[1]
    host: str
    circuits: list[tuple[PortId, PortId]]
    one_way: list[tuple[PortId, PortId]]

    @property
    def paths(self) -> frozenset[LightPath]:
        return frozenset([*self.circuits, *((b, a) for a, b in self.circuits), *self.one_way])


def save(path: Path, address: Address, paths: Collection[LightPath], overwrite: bool) -> None:
    listing = Listing.of(paths)
    snapshot = Snapshot(
        format=1, host=address.host, circuits=listing.circuits, one_way=listing.one_way
    )
    if path.exists() and not overwrite:
        raise OcsUsageError(f"{path} exists; it is replaced only with --force")
    partial = path.with_name(f".partial-{path.name}")  # a full disk must not cost the last one
    try:
        partial.write_text(snapshot.model_dump_json() + "\n", encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OcsUsageError(f"{path}: {error.strerror}") from None


def load(path: Path) -> Snapshot:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
        if len(text) > MAX_FILE_CHARS:
            raise OcsUsageError(f"{path}: a saved switch is at most {MAX_FILE_CHARS >> 20} MB")
        snapshot = Snapshot.model_validate_json(text)
    except OSError as error:
        raise OcsUsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise OcsUsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "not a saved switch"
        raise OcsUsageError(f"{path}: {place}: {first['msg']}") from None
    for end, side in enumerate(("input", "output")):
        for port, uses in Counter(ends[end] for ends in snapshot.paths).most_common(1):
            if uses > 1:
                raise OcsUsageError(f"{path}: {side} port {port} is in {uses} patches")
    return snapshot
