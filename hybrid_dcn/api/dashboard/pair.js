// Two forms: one for a pair's path, pin or forbid, and one for what would happen if.

import { request } from "./api.js";
import { bar, byId, el, fill, many } from "./dom.js";
import { amount, figure, pair, percent, rate, times } from "./format.js";
import { list } from "./lists.js";
import { edit, outcome, send, tell } from "./orders.js";
import { moves } from "./overview.js";
import { scale } from "./paint.js";
import { look, redraw, view } from "./view.js";

const form = byId("pair");
const isAddress = (text) => /^[\d.]+\.\d+$|^[\da-f]*:[\da-f:.]*:/i.test(text);
let known = null;
let supposed = null; // the last what-if: {title, answer}

export function showPair(src, dst) {
  [form.elements.src.value, form.elements.dst.value] = [src, dst];
  form.elements.path.focus({ preventScroll: true });
  form.closest("section").scrollIntoView({ block: "nearest" });
  look({ pair: { src, dst } });
}

export function drawPair(state) {
  const { demand, path } = (known = state);
  for (const order of document.querySelectorAll("[data-present]")) order.disabled = view.at !== null;
  fill(byId("racks"), demand.racks.map((value) => el("option", { value })));
  fill(byId("pair-outcome"), outcome("pair"));
  fill(byId("what-if-outcome"), outcome("what-if"));
  fill(byId("what-if-answer"), view.at === null ? supposed?.() : null); // it was scored on the present
  const { src, dst } = view.pair ?? {};
  const found = path?.asked === view.pair ? path : null;
  const [from, to] = [found?.src_rack ?? src, found?.dst_rack ?? dst].map((rack) => demand.racks.indexOf(rack));
  const [sent, wanted] = [demand.bytes_per_s, demand.estimated_bytes_per_s].map((rates) => rates[from]?.[to]);
  const { busiest, delivered, error } = found ?? {};
  fill(
    byId("pair-summary"),
    sent != null && el("div", {}, `${demand.racks[from]} sends ${rate(sent)} to ${demand.racks[to]}`,
      wanted > 1.1 * sent && el("span.warn-text", {}, `, and would send an estimated ${rate(wanted)}`)),
    error && el("div.bad-text", {}, error),
    found?.path && el("div", {}, `Most flows: ${found.path.join(" › ")}`),
    busiest && el("div", {}, "Busiest link: ", el("b", {}, `${busiest.a} → ${busiest.b}, at ${percent(busiest.load)}`)),
    delivered < 1 && el("div.bad-text", {}, `${percent(1 - delivered)} of the flows meet a switch with no route`),
  );
  const colour = scale("load");
  const rows = (found?.hops ?? []).map(({ a, b, kind, share, load }) => ({
    key: a,
    cells: () => [`${a} → ${b}`, kind, percent(share), bar(load, colour)],
  }));
  const hint = !view.pair ? "Name two racks or hosts, or choose a cell of the heat map." : view.at ? "History keeps no paths." : "";
  list(byId("hops"), ["Link", "Kind", "Of its flows", "Load"], rows, hint);
}

/** Why these cannot be the ends of a path or a circuit, if they cannot. */
function mistake(ends, takesHosts) {
  const unknown = ends.filter((name) => !known.demand.racks.includes(name) && !(takesHosts && isAddress(name)));
  if (unknown.length) return `Unknown rack: ${unknown.map((name) => `“${name}”`).join(" and ")}`;
  return ends[0] === ends[1] && "Name two different racks";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const ends = [form.elements.src.value.trim(), form.elements.dst.value.trim()];
  const action = event.submitter?.name ?? "path";
  const wrong = known && mistake(ends, action === "path");
  if (wrong) tell("pair", "failed", wrong);
  else if (action === "path") {
    tell("pair", "done", "");
    look({ pair: { src: ends[0], dst: ends[1] } });
  } else send("pair", edit("add", action, [ends]));
});

/** "r0 r5" as two racks, even if their names hold spaces or dashes. */
function racksIn(text) {
  const splits = [...text.matchAll(/\s*[-–]\s*|\s+/g)].map(({ index, 0: gap }) => [text.slice(0, index), text.slice(index + gap.length)]);
  return splits.find((ends) => !mistake(ends)) ?? splits.findLast(([a]) => known.demand.racks.includes(a)) ?? splits[0] ?? [text, ""];
}

function describe({ bottleneck_s, in_force_s, unreachable_bytes, busiest, circuits }, lit) {
  const against = in_force_s && bottleneck_s ? `, against ${figure(in_force_s)} s now: ${times(bottleneck_s / in_force_s)} as long` : "";
  return [
    el("div", {}, bottleneck_s ? `A period's traffic would need ${figure(bottleneck_s)} s${against}.` : "There is no traffic to carry."),
    unreachable_bytes > 0 && el("div.bad-text", {}, `${amount(unreachable_bytes)} a period would have no path.`),
    busiest.length > 0 && el("div.dim", {}, "Busiest: ", many(busiest.map(({ a, b }) => pair([a, b])))),
    moves(lit, circuits),
  ];
}

byId("what-if").addEventListener("submit", async (event) => {
  event.preventDefault();
  const items = (name) => event.target.elements[name].value.split(",").map((item) => item.trim()).filter(Boolean);
  const circuits = items("circuits").map(racksIn);
  const wrong = circuits.map((ends) => mistake(ends)).find(Boolean);
  supposed = null;
  if (wrong) return tell("what-if", "failed", wrong);
  tell("what-if", "waiting", "Working it out");
  try {
    const lit = known.status.circuits;
    const answer = await request("POST", "v1/what-if", { down: items("down"), circuits: circuits.length ? circuits : null });
    supposed = () => describe(answer, lit);
    tell("what-if", "done", "");
  } catch (error) {
    tell("what-if", "failed", error.message);
  }
  redraw();
});
