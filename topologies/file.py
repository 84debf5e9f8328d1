"""Reading and writing fabric files."""

from __future__ import annotations

import gc
import logging
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from topologies.checks import check
from topologies.fabric import Fabric, FabricError, Place
from topologies.generators import Spec, expand
from topologies.graph_formats import READ, graph_format
from topologies.graph_import import import_graph

log = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", bound=BaseModel)
MAX_FILE_BYTES = 4 << 20
MAX_VALUES = 2_000_000
MAX_DEPTH = 32
INVISIBLE_MISTAKES = {
    "\t": "tab, and indent with spaces",
    "\xa0": "no-break space",
    "```": "Markdown fence",
}
DEMO_FABRIC = Path(__file__).parent / "examples" / "demo.yaml"


class _TextLoader(yaml.CSafeLoader):
    """Leaves scalars as text: YAML would read the rack `no` as false and port `1.10` as 1.1."""

    yaml_implicit_resolvers: ClassVar[dict[str | None, list[tuple[str, re.Pattern[str]]]]] = {  # type: ignore[misc]
        first: [(tag, rule) for tag, rule in rules if tag.endswith((":null", ":merge"))]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        seen = set()
        for key, value in node.value:
            if key.value == "dpid" and _is_16_bare_digits(value):
                value.tag = "tag:yaml.org,2002:int"
                log.warning("dpid %s is read as decimal; if it is hex, put 0x first", value.value)
            if str(key.value) in seen:
                cause = f"{key.value!r} is used twice"
                raise _mistake(cause, key)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class FabricDumper(yaml.CSafeDumper):
    """Writes a datapath id in hex where its 16 decimal digits could be taken for hex."""

    def represent_int(self, data: int) -> yaml.ScalarNode:
        text = f"{data:#018x}" if len(str(data)) == 16 else str(data)
        return self.represent_scalar("tag:yaml.org,2002:int", text)


FabricDumper.add_representer(int, FabricDumper.represent_int)


def _is_16_bare_digits(node: yaml.Node) -> bool:
    """A switch's own 16 hex digits nearly always start with 0 or hold a letter."""
    is_bare = isinstance(node, yaml.ScalarNode) and not node.style
    return is_bare and bool(re.fullmatch(r"[1-9][0-9]{15}", node.value))


def _mistake(cause: str, where: yaml.Node | yaml.Event) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=where.start_mark)  # type: ignore[arg-type]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Looking for garbage among a large file's values would take twice as long as reading them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_garbage_collection()
def make_fabric(spec: Mapping[str, object]) -> Fabric:
    """A checked fabric from the keys of a fabric file, in the short form or the long one."""
    try:
        fabric = Fabric.model_validate(expand(dict(spec)))
    except ValidationError as invalid:
        raise _first_mistake(invalid) from None
    check(fabric)
    return fabric


@_without_garbage_collection()
def load_fabric(path: str | Path) -> Fabric:
    """Files that the fabric names are found relative to its own."""
    path = Path(path)
    text = read_file(path)
    if graph_format(path, text):
        return import_graph(path, text, make_fabric)
    spec = _parsed(path, text)
    if not isinstance(spec, dict):
        raise FabricError(
            f"{path}: expected keys such as `racks` and `fixed`. What can be read: {READ}"
        )
    _anchor_paths(spec, path.resolve().parent)
    try:
        return make_fabric({"name": path.stem[:64]} | spec)
    except FabricError as error:
        raise FabricError(f"{path}, line {_line_of(error.place, text)}: {error}") from None


def load_settings(path: Path, model: type[_Settings]) -> _Settings:
    """Another kind of YAML file, read by the same rules and with the same messages."""
    text = read_file(path)
    if not isinstance(spec := _parsed(path, text), dict):
        raise FabricError(f"{path}: expected keys such as `{next(iter(model.model_fields))}`")
    try:
        return model.model_validate(spec)
    except ValidationError as invalid:
        error = _first_mistake(invalid)
        raise FabricError(f"{path}, line {_line_of(error.place, text)}: {error}") from None


def _parsed(path: Path, text: bytes) -> object:
    try:
        _check_expanded_size(text)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FabricError(f"{path}, line {line}: {error.problem}{_hint(text, line)}") from None
    except yaml.YAMLError as error:
        raise FabricError(f"{path}: not YAML text: {str(error).splitlines()[0]}") from None


def _first_mistake(invalid: ValidationError) -> FabricError:
    # A misspelt key also leaves one missing; the misspelling is the one to report.
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    plain = {"extra_forbidden": "unknown key", "missing": "this key is missing"}
    cause = plain.get(error["type"], error["msg"].removeprefix("Value error, "))
    return FabricError(cause, tuple(key for key in error["loc"] if key != "[key]"))


def save_fabric(fabric: Fabric, path: str | Path) -> None:
    text = yaml.dump(
        fabric.to_spec(),
        Dumper=FabricDumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
    )
    partial = Path(path).with_name(
        f".partial-{Path(path).name}"
    )  # half a fabric may be a valid one
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def demo_fabric() -> Fabric:
    return load_fabric(DEMO_FABRIC)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FabricError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_FILE_BYTES:
        raise FabricError(f"{path}: a fabric file is at most {MAX_FILE_BYTES >> 20} MB")
    return text


def _hint(text: bytes, line: int) -> str:
    """The parser's own words do not name what cannot be seen. The line may hold a secret."""
    lines = text.split(b"\n")[:line]
    for number, written in reversed(list(enumerate(lines, 1))):
        for mark, name in INVISIBLE_MISTAKES.items():
            if mark.encode() in written.partition(b"#")[0]:
                return f"; remove the {name}" + (f" (line {number})" if number != line else "")
    return ""


def _check_expanded_size(text: bytes) -> None:
    """Aliases can expand a small file without bound, and deep nesting overflows the parser."""
    total, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MAX_VALUES or len(opened) > MAX_DEPTH:
            cause = "the file nests or repeats far more than a fabric can"
            raise _mistake(cause, event)


def _anchor_paths(spec: Spec, folder: Path) -> None:
    def anchor(section: object, key: str, needs: str = "") -> None:
        if (
            isinstance(section, dict)
            and isinstance(value := section.get(key), str)
            and needs in value
        ):
            section[key] = str(folder / Path(value).expanduser())

    anchor(spec.get("control"), "model")
    anchor(spec.get("control"), "planner", needs=".py:")
    anchor(spec.get("control"), "objective", needs=".py:")
    anchor(spec.get("bgp"), "password_file")
    for key in ("etcd_ca_file", "etcd_cert_file", "etcd_key_file"):
        anchor(spec.get("control"), key)
    anchor(spec.get("orchestration"), "model")
    anchor(spec.get("orchestration"), "socket")
    anchor(spec.get("orchestration"), "planner", needs=".py:")
    if isinstance(spec.get("telemetry"), dict):
        anchor(spec["telemetry"].get("collectd"), "password_file")
    for switch in spec["ocs"].values() if isinstance(spec.get("ocs"), dict) else ():
        anchor(switch, "password_file")
        anchor(switch, "ca_file")


def _line_of(place: Place, text: bytes) -> int:
    """The line of the deepest key of `place` that the file spells out."""
    node = marked = yaml.compose(text, _TextLoader)
    for step in place:
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(nth): (item, item) for nth, item in enumerate(node.value)}
        else:
            break
        if str(step) not in children:
            break
        marked, node = children[str(step)]
    return marked.start_mark.line + 1 if marked else 1
