"""What the commands that talk to a running controller have in common."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.text import some
from hybrid_dcn.cli.options import AsJson

if TYPE_CHECKING:
    from hybrid_dcn.client import Client

ApiUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Default: $XWEAVER_API, or http://127.0.0.1:8080."),
]
TokenFile = Annotated[
    Path | None, typer.Option(help="Default: $XWEAVER_TOKEN_FILE, or the state folder's.")
]
CaFile = Annotated[
    Path | None, typer.Option(help="Signs the API's certificate. Default: $XWEAVER_API_CA_FILE.")
]

Json = dict[str, Any]  # an object of the REST API, as `/openapi.json` describes it


class Answer(NamedTuple):
    data: object  # for --json
    lines: Iterable[str]


def add_commands(app: typer.Typer, *commands: Callable[..., Answer | None]) -> None:
    """Each takes a `Client` first, and gains --json and the options that find the controller."""
    for command in commands:
        app.command()(_with_client(command))


def _with_client(command: Callable[..., Answer | None]) -> Callable[..., None]:
    _, *own = inspect.signature(command).parameters.values()
    wants_json = any(parameter.name == "as_json" for parameter in own)

    def run(
        *,
        as_json: AsJson = False,
        api: ApiUrl = None,
        token_file: TokenFile = None,
        ca_file: CaFile = None,
        **given: object,
    ) -> None:
        from hybrid_dcn.client import Client

        given |= {"as_json": as_json} if wants_json else {}
        if answer := command(Client(api, token_file, ca_file), **given):
            show(answer, as_json)

    *shared, _ = inspect.signature(run, eval_str=True).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != "as_json"] + shared
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run


def show(answer: Answer, as_json: bool) -> None:
    """Prints text with control characters made harmless, since devices and callers supply it."""
    for line in [json.dumps(answer.data)] if as_json else answer.lines:
        print("".join(char if char.isprintable() else " " for char in line), flush=True)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def pairs_of(racks: Sequence[str]) -> list[list[str]]:
    if len(racks) % 2:
        raise InputError("name two racks for each circuit, as in: r0 r5")
    return [list(racks[nth : nth + 2]) for nth in range(0, len(racks), 2)]


def times(gain: float | None) -> str:
    return "-" if gain is None else f"{gain:.2f}x"


def local_time(moment: str) -> str:
    """With its offset, since `--at` reads a time that has none as UTC."""
    local = datetime.fromisoformat(moment).astimezone()
    return local.isoformat(" ", "seconds").removesuffix("+00:00")


def describe_proposal(client: Client, proposal: Json) -> list[str]:
    lit = Counter(map(tuple, client.get("/v1/topology")["circuits"]))
    wanted = Counter(map(tuple, proposal["circuits"]))
    return table(
        [
            ("why", proposal["reason"]),
            ("expected gain", times(proposal["gain"])),
            ("make", some(list((wanted - lit).elements()))),
            ("break", some(list((lit - wanted).elements()))),
            ("keep", some(list((lit & wanted).elements()))),
        ]
    )


def describe_change(change: Json) -> str:
    detail = f" ({change['detail']})" if change["detail"] else ""
    gains = f"expected gain {times(change['expected_gain'])}"
    if change["measured_gain"]:
        gains += f", measured {times(change['measured_gain'])}"
    return f"change {change['id']} {change['state']}{detail}: {change['reason']}; {gains}"


def describe_intent(intent: Json) -> list[tuple[str, str]]:
    mode = ("mode", intent["mode"] + ", frozen" * intent["frozen"])
    lists = ("pinned", "forbidden", "drained")
    return [mode, *((key, some(intent[key])) for key in lists if intent[key])]
