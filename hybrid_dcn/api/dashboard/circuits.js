// The circuits, a row for each pair of racks, and the operator's standing drains and forbids.

import { bar, byId, el, fill } from "./dom.js";
import { pair, pairKey, switchOf } from "./format.js";
import { drainState, drainControl } from "./links.js";
import { list, orNothingFound } from "./lists.js";
import { button, control, edit } from "./orders.js";
import { scale } from "./paint.js";
import { showPair } from "./pair.js";
import { isSought } from "./view.js";

/** A pin belongs to a pair and to neither of its parallel circuits, so those share a row. */
export function drawCircuits({ status, links, demand }) {
  const colour = scale("load");
  const lit = Map.groupBy(links.filter(({ kind }) => kind === "circuit"), ({ a, b }) => pairKey([a, b].map(switchOf)));
  const pins = Map.groupBy(status.intent.pinned, pairKey);
  const reasons = new Map(status.unlit_pins.map(({ racks, why }) => [pairKey(racks), why]));
  const place = new Map(demand.racks.map((name, nth) => [name, nth]));
  const inOrder = (a, b) => (place.get(a) ?? 0) - (place.get(b) ?? 0);
  const pairs = [...new Set([...lit.keys(), ...pins.keys()])].map((key) => JSON.parse(key).sort(inOrder));
  pairs.sort((one, other) => inOrder(one[0], other[0]) || inOrder(one[1], other[1]));

  const cells = (racks, gone) => {
    const key = pairKey(racks);
    const [circuits, pinned] = [lit.get(key) ?? [], pins.get(key)?.length ?? 0];
    const number = (port) => port.slice(port.lastIndexOf(":") + 1);
    const loads = circuits.map(({ a, b, load }) =>
      el("div.unbroken", {}, bar(Math.max(...load), colour), el("small", {}, ` ports ${number(a)}, ${number(b)}`)));
    const unlit = pinned > circuits.length && el("div.warn-text", {}, `not lit yet: ${reasons.get(key) ?? "it is being made"}`);
    const share = pinned > 0 && el("div.dim", {}, circuits.length > 1 ? `${Math.min(pinned, circuits.length)} of ${circuits.length} pinned` : "pinned");
    const named = (verb) => ({ "aria-label": `${verb} ${pair(racks)}` });
    const pin = button(pinned ? "Pin another" : "Pin", edit("add", "pinned", Array(pinned + 1).fill(racks)), named(pinned ? "Pin another" : "Pin"));
    const unpin = button("Unpin", edit("remove", "pinned", [racks]), named("Unpin"));
    const name = el("button.link", { onclick: () => showPair(...racks) }, pair(racks));
    const buttons = [pinned > 0 && unpin, pinned < circuits.length && pin];
    return [[name, share], gone ? "no longer lit" : [loads, unlit], control(`pin ${key}`, buttons)];
  };
  const row = (racks) => ({ key: pairKey(racks), cells: (gone) => cells(racks, gone) });
  const sought = (racks) => isSought(...racks, ...(lit.get(pairKey(racks)) ?? []).flatMap(({ a, b }) => [a, b]));
  fill(byId("circuits-summary"), `${status.circuits.length} lit, ${status.intent.pinned.length} pinned`);
  list(byId("circuits"), ["Racks", "Load", ""], pairs.filter(sought).map(row), orNothingFound("No circuit carries traffic."));
}

export function drawLimits(state) {
  const { drained, forbidden } = state.status.intent;
  const drains = drained.map((name) => ({
    key: name,
    cells: (gone) => [name, gone ? "in service" : drainState(name, state), drainControl(name, state.status)],
  }));
  const bars = forbidden.map((racks) => {
    const allow = () => button("Allow", edit("remove", "forbidden", [racks]), { "aria-label": `Allow ${pair(racks)}` });
    const key = `allow ${pairKey(racks)}`;
    return { key, cells: (gone) => [pair(racks), gone ? "allowed" : "forbidden", control(key, !gone && allow())] };
  });
  list(byId("limits"), ["What", "State", ""], [...drains, ...bars], "Nothing is drained or forbidden.");
}
