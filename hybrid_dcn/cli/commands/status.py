"""`xweaver status` and the other commands that read a running controller."""

import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.api.scopes import Scope, lesser_token
from hybrid_dcn.base.text import some
from hybrid_dcn.cli import remote
from hybrid_dcn.cli.remote import Answer, Json, table, times

if TYPE_CHECKING:
    from hybrid_dcn.client import Client

STALE_S = 3
FLOWS_IN_STATUS = 3
HOST_HELP = "A host's IP address, or a rack."
At = Annotated[
    str | None, typer.Option(metavar="TIME", help="Such as 2030-01-31T09:00Z; UTC by default.")
]


class GraphFormat(StrEnum):
    NODE_LINK = "node-link"
    GRAPHML = "graphml"


def register(app: typer.Typer) -> None:
    commands = (
        status,
        topology,
        changes,
        events,
        advice,
        devices,
        links,
        flows,
        path,
        what_if,
        watch,
        token,
    )
    remote.add_commands(app, *commands)


def status(client: "Client", at: At = None) -> Answer:
    """Show the mode, the health, the circuits and any advice that waits."""
    now = client.get("/v1/status", at=at)
    health, advice, change = now["health"], now["advice"], now["last_change"]
    connected = f"{health['switches_connected']} of {health['switches']} switches connected"
    busiest = f"the busiest link is at {now['busiest_link_load']:.0%}"
    rows = [
        ("fabric", f"{now['fabric']}, {now['racks']} racks, at {client.url}/"),
        ("health", f"{health['status']}, {connected}"),
        *[("role", "standby: give orders to the active controller")] * (now["role"] == "standby"),
        *(("problem", problem) for problem in health["problems"]),
        *remote.describe_intent(now["intent"]),
        *(("crosses", f"{d['name']}: {why}") for d in now["drains"] for why in d["crossing"]),
        *(("not lit", f"{some([pin['racks']])}: {pin['why']}") for pin in now["unlit_pins"]),
        ("circuits", some(now["circuits"])),
        ("traffic", f"{_rate(now['bytes_per_s'])} between racks; {busiest}"),
    ]
    large = client.get("/v1/flows", at=at, limit=FLOWS_IN_STATUS)
    rows += [("flow", ", ".join(_flow(flow))) for flow in large["flows"]]
    rows += [("", "and more; see `xweaver flows`")] * bool(large["next_offset"])
    if off_plan := [
        f"{m['src']} > {m['dst']} at {m['measured']:.0%} (planned {m['planned']:.0%})"
        for m in now["mismatches"]
    ]:
        rows.append(("off plan", some(off_plan)))
    if at or now["age_s"] > STALE_S:
        why = "" if at else "; the controller has not answered since"
        rows.insert(1, ("as of", remote.local_time(now["time"]) + why))
    if change:
        rows.append(("last", remote.describe_change(change)))
    if advice:
        gain = f"expected gain {times(advice['gain'])}"
        rows.append(("advice", f"{advice['reason']}; {gain}; see `xweaver advice`"))
    return Answer(now, table(rows))


def topology(
    client: "Client",
    at: At = None,
    graph: Annotated[
        GraphFormat | None, typer.Option("--format", help="Print the whole graph so.")
    ] = None,
) -> Answer | None:
    """Show the circuits that carry traffic, now or at a past time."""
    if graph:
        print(client.text(f"/v1/topology/{graph}", at=at))
        return None
    then = client.get("/v1/topology", at=at)
    return Answer(then, [" - ".join(pair) for pair in then["circuits"]] or ["no circuits"])


def changes(
    client: "Client", limit: Annotated[int, typer.Option(help="How many of the latest.")] = 20
) -> Answer:
    """List the changes to the optics: who asked, why, and what each gained."""
    log = client.get("/v1/changes", limit=limit)
    rows = [
        (
            *(change["id"], remote.local_time(change["time"]), change["state"], change["who"]),
            *(times(change["expected_gain"]), times(change["measured_gain"])),
            "; ".join(filter(None, (change["reason"], change["detail"]))),
        )
        for change in reversed(log["changes"])
    ]
    heading = "id", "time", "state", "who", "expected", "measured", "why"
    return Answer(log, table([heading, *rows]) if rows else ["the optics have not moved yet"])


def events(
    client: "Client",
    at: At = None,
    search: Annotated[str, typer.Option(help="Only those that hold this text.")] = "",
    limit: Annotated[int, typer.Option(help="How many of the latest.")] = 40,
) -> Answer:
    """List the faults, changes and orders, up to now or up to a past time."""
    log = client.get("/v1/history/events", at=at, search=search, limit=limit)
    rows = [
        (remote.local_time(event["time"]), event["kind"], event["who"] or None, event["text"])
        for event in reversed(log["events"])
    ]
    earlier = ["(there are earlier ones; give --limit or --at)"] * bool(log["next_before"])
    return Answer(log, earlier + table(rows) or ["no events"])


def links(
    client: "Client",
    at: At = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
) -> Answer:
    """List the links and circuits: those that are not up, and then the busiest."""
    found = client.get("/v1/links", at=at)
    ranked = sorted(found["links"], key=lambda link: (link["state"] == "up", -max(link["load"])))
    rows = [
        (k["a"], k["b"], k["kind"], k["state"], *(f"{load:.0%}" for load in k["load"]))
        for k in ranked[:limit]
    ]
    rest = [f"and {len(ranked) - limit} more; give --limit"] * (len(ranked) > limit)
    return Answer(found, table([("a", "b", "kind", "state", "a to b", "b to a"), *rows]) + rest)


def flows(
    client: "Client",
    at: At = None,
    limit: Annotated[int, typer.Option(help="How many of the fastest.")] = 20,
) -> Answer:
    """List the large flows, with their racks, rates and paths."""
    found = client.get("/v1/flows", at=at, limit=limit)
    lines = table(list(map(_flow, found["flows"]))) or ["no large flow stands out"]
    return Answer(found, lines + ["and more; give --limit"] * bool(found["next_offset"]))


def advice(client: "Client") -> Answer:
    """Show what the planner would change, when it may not move the optics itself."""
    now = client.get("/v1/status")
    answer, intent = {"advice": now["advice"]}, now["intent"]
    if not (proposal := answer["advice"]):
        itself = intent["mode"] == "auto" and not intent["frozen"]
        why = "in mode auto the controller acts on its own" if itself else "no change would pay"
        if not now["health"]["ready"]:
            why = "the controller is not ready; see `xweaver status`"
        return Answer(answer, [f"no advice: {why}"])
    steps = ["xweaver unfreeze"] * intent["frozen"]
    steps += ["xweaver mode approve"] * (intent["mode"] == "observe")
    steps.append(f"xweaver approve {proposal['id']}")
    lines = remote.describe_proposal(client, proposal)
    return Answer(answer, [*lines, f"To carry it out: {'; '.join(steps)}"])


def devices(client: "Client", at: At = None) -> Answer:
    """List the switches, and the optical ports with their light levels."""
    found = client.get("/v1/devices", at=at)
    for _ in range(0 if at else 20):  # a controller that has just started has read none yet
        if all(ocs["problem"] or ocs["alarms"] is not None for ocs in found["optical"]):
            break
        time.sleep(0.25)
        found = client.get("/v1/devices")
    rows = [
        (s["name"], s["dpid"], s["state"] + ", drained" * s["drained"], s["problem"] or "")
        for s in found["switches"]
    ]
    rows += [(None, dpid, "refused", "not in the fabric file") for dpid in found["refused"]]
    lines = table([("switch", "dpid", "state", ""), *rows])
    for limits in dict.fromkeys(s["limits"] for s in found["switches"] if s.get("limits")):
        alike = [s for s in found["switches"] if s.get("limits") == limits]
        lines += ["", f"{', '.join(s['name'] for s in alike)}: the {alike[0]['pipeline']} pipeline"]
        lines += [f"  {limit}" for limit in limits.split("; ")]
    return Answer(found, lines + [line for ocs in found["optical"] for line in _optical(ocs)])


def path(
    client: "Client",
    src: Annotated[str, typer.Argument(help=HOST_HELP)],
    dst: Annotated[str, typer.Argument(help=HOST_HELP)],
) -> Answer:
    """Show the links that one host's traffic takes to another."""
    way = client.get("/v1/path", src=src, dst=dst)
    rows = [
        (f"{h['share']:6.1%}", f"{h['a']} > {h['b']}", h["kind"], f"load {h['load']:.0%}")
        for h in way["hops"]
    ]
    lines = ["most flows: " + " > ".join(way["path"]), *table(rows)]
    if busiest := way["busiest"]:
        lines.append(f"the busiest is {busiest['a']} > {busiest['b']}, at {busiest['load']:.0%}")
    if way["delivered"] < 1:
        lines.append(f"{1 - way['delivered']:.0%} of the flows meet a switch with no known route")
    return Answer(way, lines)


def what_if(
    client: "Client",
    racks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RACK RACK]...", help="The circuits. Default: the planner's."),
    ] = None,
    down: Annotated[
        list[str] | None, typer.Option(help="A switch or port that fails. May be repeated.")
    ] = None,
) -> Answer:
    """Score other circuits, or a failure, on the present traffic. Nothing changes."""
    body = {"circuits": remote.pairs_of(racks) if racks else None, "down": down or []}
    outcome = client.send("POST", "/v1/what-if", body)
    rows = [("circuits", some(outcome["circuits"]))]
    if outcome["busiest"]:
        worst, now_s = outcome["busiest"][0], outcome["in_force_s"]
        needs = f"{worst['a']} > {worst['b']} needs {worst['seconds']:.3g} s for a period's traffic"
        rows.append(("bottleneck", needs + (f", against {now_s:.3g} s now" if now_s else "")))
    else:
        rows.append(("bottleneck", "none: there is no traffic to carry"))
    if outcome["unreachable_bytes"]:
        rows.append(("cut off", f"{outcome['unreachable_bytes']:,.0f} bytes a period"))
    return Answer(outcome, table(rows))


def watch(
    client: "Client",
    as_json: bool,
    seconds: Annotated[float, typer.Option(help="Stop after so long.")] = 86_400,
) -> None:
    """Print what happens, as it happens."""
    with suppress(KeyboardInterrupt):
        for name, data in client.events(seconds):
            line = f"{time.strftime('%H:%M:%S')}  {_describe_event(name, data)}"
            remote.show(Answer({"event": name, "data": data}, [line]), as_json)


def token(
    client: "Client",
    scope: Annotated[Scope | None, typer.Option(help="A token that allows only this.")] = None,
) -> Answer:
    """Print the API's token, for the dashboard or for curl."""
    secret = lesser_token(client.token(), scope) if scope else client.token()
    return Answer({"token": secret}, [secret])


def _flow(flow: Json) -> tuple[str, ...]:
    rate = _rate(flow["bytes_per_s"]) + " (held back)" * flow["held_back"]
    way = f"by {' > '.join(flow['path'])}" if flow["path"] else "by the plan's split"
    return f"{flow['src']} > {flow['dst']}", rate, f"for {flow['age_s']:.0f} s", way


def _describe_event(name: str, data: Json) -> str:
    match name:
        case "change":
            return remote.describe_change(data)
        case "topology":
            return f"circuits: {some(data['circuits'])}"
        case "intent":
            return "; ".join(map(": ".join, remote.describe_intent(data)))
        case "health":
            return "; ".join([f"health: {data['status']}", *data["problems"]])
    advice = data["advice"]
    return f"advice {advice['id']}: {some(advice['circuits'])}" if advice else "no advice"


def _optical(ocs: Json) -> Iterator[str]:
    yield ""
    yield f"optical switch {ocs['name']}: {ocs['problem'] or 'answers'}"
    for alarm in ocs["alarms"] or ():
        yield f"{alarm['severity']} alarm on {alarm['port'] or 'the switch'}: {alarm['text']}"
    columns = "port", "state", "in_dbm", "out_dbm"
    yield from table([columns, *([port[key] for key in columns] for port in ocs["ports"])])


def _rate(bytes_per_s: float) -> str:
    bits = bytes_per_s * 8
    return f"{bits / 1e9:,.1f} Gbit/s" if bits >= 1e9 else f"{bits / 1e6:.1f} Mbit/s"
