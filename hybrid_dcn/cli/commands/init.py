"""`xweaver init` and `xweaver schema`."""

import json
import math
import shlex
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import whole_file

if TYPE_CHECKING:
    from topologies.generators import Spec


class Kind(StrEnum):
    LEAF_SPINE = "leaf-spine"
    FAT_TREE = "fat-tree"
    RING = "ring"


def register(app: typer.Typer) -> None:
    app.command()(init)
    app.command()(schema)


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("fabric.yaml"),
    racks: int = 8,
    kind: Annotated[Kind, typer.Option(help="The fixed network.")] = Kind.LEAF_SPINE,
    spines: Annotated[int, typer.Option(help="Of a leaf-spine.")] = 2,
    gbps: Annotated[float | None, typer.Option(help="A fixed link's rate. Default: 10.")] = None,
    optical_ports: Annotated[int, typer.Option(help="For each rack.")] = 1,
    optical_gbps: Annotated[float, typer.Option(help="A circuit's rate.")] = 100,
    hardware: Annotated[
        bool, typer.Option("--hardware", help="Spell out every switch and port, for a real site.")
    ] = False,
    ocs: Annotated[
        str | None, typer.Option(metavar="URL", help="The optical switch; implies --hardware.")
    ] = None,
    graph: Annotated[
        Path | None,
        typer.Option("--from", help="Take the wiring from GraphML, GML, JSON, DOT or SNDlib."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Write a commented fabric file to start from."""
    from hybrid_dcn.cli.template import commented
    from topologies import make_fabric

    if graph:
        spec = _imported(graph, gbps)
    else:
        size = {Kind.LEAF_SPINE: {"spines": spines}, Kind.FAT_TREE: {"k": _fat_tree_k(racks)}}
        fixed = {"kind": kind.value, **size.get(kind, {}), "gbps": 10 if gbps is None else gbps}
        optical = {"ports": optical_ports, "gbps": optical_gbps}
        spec = {"name": file.stem[:64], "racks": racks, "fixed": fixed, "optical": optical}
        make_fabric(spec)
    if hardware or ocs:
        spec = _for_hardware(spec, ocs)
    _write(file, commented(spec), force)
    print(
        f"Wrote {file}. Edit it to match your network, then: xweaver check {shlex.quote(str(file))}"
    )


def schema() -> None:
    """Print the fabric file's JSON Schema, for editors."""
    from topologies.schema import fabric_schema

    print(json.dumps(fabric_schema(), indent=2))


def _fat_tree_k(racks: int) -> int:
    """The nearest k for this many racks. The fabric's own check reports a mismatch."""
    return 2 * max(round(math.sqrt(max(racks, 0) / 2)), 1)


def _imported(graph: Path, gbps: float | None) -> "Spec":
    from topologies.file import make_fabric, read_file
    from topologies.graph_import import import_graph

    fabric = import_graph(graph, read_file(graph), make_fabric, gbps, largest_part=True)
    # With no mode stated, it will start in observe once an optical switch's URL is added.
    return fabric.model_dump(mode="json", exclude_defaults=True) | (
        {"mode": fabric.mode} if any(ocs.url for ocs in fabric.ocs.values()) else {}
    )


def _for_hardware(spec: "Spec", url: str | None) -> "Spec":
    """Without a URL, the optical switch is left for `xweaver ocs discover` to fill in."""
    from ocs_drivers.emulator import port_id
    from ocs_drivers.registry import full_address
    from topologies import make_fabric

    long = make_fabric(spec).to_spec()
    optics = long.pop("ocs", {})
    if url:
        if len(optics) != 1:
            raise InputError("--ocs needs a fabric with optical ports, on one optical switch")
        [(name, ocs)] = optics.items()
        long["ocs"] = {name: {"url": str(full_address(url))} | ocs}
        if url.startswith("calient") and "optical" in spec:
            ids = (port_id(url, nth) for nth in count(1))
            long["ocs"][name]["ports"] = dict(zip(ocs["ports"], ids, strict=False))
    del long["mode"]
    return {"name": long.pop("name", "fabric"), "mode": "observe"} | long


def _write(file: Path, text: str, force: bool) -> None:
    if file.suffix.lower() in (".json", ".xml", ".gml", ".graphml", ".dot", ".gv"):
        raise InputError(f"{file}: init writes YAML; to read a graph, give it as --from")
    if file.exists() and not force:
        raise InputError(f"{file} exists; name another file, or give --force")
    try:
        with whole_file(file) as partial:
            partial.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
