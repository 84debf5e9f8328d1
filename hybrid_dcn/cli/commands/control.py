"""The operator's controls: `xweaver mode`, `freeze`, `pin`, `drain`, `approve` and the rest."""

import time
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.cli import remote
from hybrid_dcn.cli.remote import Answer, pairs_of

if TYPE_CHECKING:
    from hybrid_dcn.client import Client

POLL_S = 0.1

Circuits = Annotated[
    list[str], typer.Argument(metavar="RACK RACK...", help="Two racks for each circuit.")
]
Drainable = Annotated[
    list[str],
    typer.Argument(metavar="NAME...", help="A switch, or a port such as r0:49 with its link."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what the planner would do.")]
WaitS = Annotated[float, typer.Option(min=0, help="How long to wait for the outcome; 0 not to.")]


class Mode(StrEnum):
    OBSERVE = "observe"
    APPROVE = "approve"
    AUTO = "auto"


def register(app: typer.Typer) -> None:
    lists = pin, unpin, forbid, allow, drain, undrain
    commands = mode, approve, freeze, unfreeze, *lists, dry_run, rollback, orders, reload, model
    remote.add_commands(app, *commands)


def mode(client: "Client", mode: Annotated[Mode | None, typer.Argument()] = None) -> Answer:
    """Show or set the mode: observe only advises, approve waits for you, auto acts."""
    if mode is None:
        return _intent(client, client.get("/v1/intent"))
    return _intent(client, client.send("PATCH", "/v1/intent", {"mode": mode}))


def freeze(client: "Client") -> Answer:
    """Keep the optics still. Routing still follows the traffic and failures."""
    return _intent(client, client.send("PATCH", "/v1/intent", {"frozen": True}))


def unfreeze(client: "Client") -> Answer:
    """Let the optics move again."""
    return _intent(client, client.send("PATCH", "/v1/intent", {"frozen": False}))


def pin(client: "Client", racks: Circuits, dry_run: DryRun = False) -> Answer:
    """Keep these circuits lit."""
    return _edit(client, "add", "pinned", pairs_of(racks), dry_run)


def unpin(client: "Client", racks: Circuits, dry_run: DryRun = False) -> Answer:
    """Leave these circuits to the planner again."""
    return _edit(client, "remove", "pinned", pairs_of(racks), dry_run)


def forbid(client: "Client", racks: Circuits, dry_run: DryRun = False) -> Answer:
    """Never use these circuits."""
    return _edit(client, "add", "forbidden", pairs_of(racks), dry_run)


def allow(client: "Client", racks: Circuits, dry_run: DryRun = False) -> Answer:
    """Allow circuits that were forbidden."""
    return _edit(client, "remove", "forbidden", pairs_of(racks), dry_run)


def drain(
    client: "Client", names: Drainable, dry_run: DryRun = False, wait_s: WaitS = 60
) -> Answer:
    """Move traffic off a switch, a link or an optical port. It fails if traffic stays."""
    answer, deadline = _edit(client, "add", "drained", names, dry_run), time.monotonic() + wait_s
    if dry_run or not wait_s:
        return answer
    stands = "the drain stays in force"
    while True:
        drains = {each["name"]: each for each in client.get("/v1/drains")["drains"]}
        if lifted := sorted({name.strip() for name in names} - drains.keys()):
            raise RunError(f"another order has undrained {remote.some(lifted)}")
        if all(each["state"] != "draining" for each in drains.values()):
            break
        if time.monotonic() > deadline:
            raise RunError(f"traffic has not been seen to leave after {wait_s:g} s; {stands}")
        time.sleep(POLL_S)
    # An earlier drain may be what this one has blocked, so all are reported.
    left = [f"\n  {name}: {why}" for name, each in drains.items() for why in each["crossing"]]
    if left:
        raise RunError(f"traffic still crosses what is drained, and {stands}:{''.join(left[:20])}")
    return Answer(answer.data, [*answer.lines, f"Traffic has left {remote.some(names)}."])


def undrain(client: "Client", names: Drainable, dry_run: DryRun = False) -> Answer:
    """Put what was drained back to use."""
    return _edit(client, "remove", "drained", names, dry_run)


def dry_run(client: "Client") -> Answer:
    """Show what the planner would do now, were it free to. Nothing changes."""
    proposal = client.send("POST", "/v1/dry-run", {})
    return Answer(proposal, remote.describe_proposal(client, proposal))


def approve(
    client: "Client",
    number: Annotated[
        int | None, typer.Argument(min=0, help="From `xweaver advice`. Default: the latest.")
    ] = None,
    wait_s: WaitS = 60,
) -> Answer:
    """Carry out the planner's advice."""
    if number is None:
        if not (advice := client.get("/v1/advice")["advice"]):
            raise InputError("there is no advice to approve")
        number = advice["id"]
    return _order(client, f"/v1/advice/{number}/approve", wait_s)


def rollback(
    client: "Client",
    change: Annotated[
        int | None, typer.Argument(min=1, help="From `xweaver changes`. Default: the last.")
    ] = None,
    wait_s: WaitS = 60,
) -> Answer:
    """Go back to the circuits before a change. Mode auto becomes approve, so that they stay."""
    return _order(client, "/v1/rollback" + (f"?change={change}" if change else ""), wait_s)


def orders(client: "Client", limit: Annotated[int, typer.Option(min=1, max=1000)] = 20) -> Answer:
    """List what operators have ordered, and how each order ended."""
    found = client.get("/v1/orders", limit=limit)
    rows = [
        (o["id"], remote.local_time(o["time"]), o["who"], o["state"], o["what"], o["detail"])
        for o in found["orders"]
    ]
    heading = "order", "time", "who", "state", "what", ""
    return Answer(found, remote.table([heading, *rows]) if rows else ["no orders yet"])


def reload(client: "Client") -> Answer:
    """Read the fabric file again. A bad file changes nothing."""
    client.send("POST", "/v1/reload")
    return Answer({"reloaded": True}, ["reloaded"])


def model(
    client: "Client",
    roll_back: Annotated[
        bool, typer.Option("--roll-back", help="Go back to the model before the last promotion.")
    ] = False,
) -> Answer:
    """Show the planner's model, and how it has adapted to the traffic."""
    now = client.send("POST", "/v1/model/rollback") if roll_back else client.get("/v1/model")
    rows = [
        ("model", (now["model"] or "the shipped weights") + ", adapted" * now["adapted"]),
        ("tuning", "under way" if now["tuning"] else "no"),
        ("next look", f"in {now['next_look_in_matrices']} matrices"),
        *((remote.local_time(e["time"]), f"{e['what']}: {e['detail']}") for e in now["events"]),
    ]
    return Answer(now, remote.table(rows))


def _intent(client: "Client", intent: remote.Json) -> Answer:
    lines = remote.table(remote.describe_intent(intent))
    unlit = Counter(map(frozenset, intent["pinned"]))
    if unlit:
        unlit -= Counter(map(frozenset, client.get("/v1/topology")["circuits"]))
    if unlit and (intent["frozen"] or intent["mode"] == "observe"):
        lines.append("No pin is made while the controller is frozen or in mode observe.")
    elif unlit and intent["mode"] == "approve":
        lines.append("A pin that is not lit comes as advice; `xweaver approve` makes it.")
    return Answer(intent, lines)


def _edit(client: "Client", verb: str, key: str, items: Sequence[object], dry_run: bool) -> Answer:
    edit = {verb: {key: items}}
    if not dry_run:
        return _intent(client, client.send("POST", "/v1/intent/edit", edit))
    proposal = client.send("POST", "/v1/dry-run/edit", edit)
    return Answer(proposal, remote.describe_proposal(client, proposal))


def _order(client: "Client", path: str, wait_s: float) -> Answer:
    """A large order may be carried out as several changes."""
    before = client.get("/v1/status")["last_change"]
    order, deadline = client.send("POST", path), time.monotonic() + wait_s
    circuits = f"circuits: {remote.some(order['circuits'])}"
    if not wait_s:
        return Answer({"order": order, "change": None}, [f"ordered; {circuits}"])
    while time.monotonic() < deadline:
        ended = client.get(f"/v1/orders/{order['id']}")
        if ended["state"] == "failed":
            raise RunError(f"order {order['id']} failed: {ended['detail']}")
        if ended["state"] == "done":
            recent = client.get("/v1/changes", limit=10)["changes"]
            ours = (c for c in recent if (c["who"], c["reason"]) == (ended["who"], ended["what"]))
            change = next((c for c in ours if c["id"] > (before["id"] if before else 0)), None)
            outcome = remote.describe_change(change) if change else "nothing had to move"
            return Answer({"order": order, "change": change}, [outcome, circuits])
        time.sleep(POLL_S)
    raise RunError(f"not done after {wait_s:g} s, and still ordered; see `xweaver orders`")
