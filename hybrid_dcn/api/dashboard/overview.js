// The header's controls, the banners, the headline figures and the list of circuits.

import { bar, button, byId, el, fill, table } from "./dom.js";
import { added, pair, pairKey, percent, rate, some, switchOf, times } from "./format.js";
import { scale } from "./paint.js";

const MODES = {
  observe: "Only advise, and forward on the fixed links",
  approve: "Move the optics when an operator agrees",
  auto: "Move the optics whenever it pays",
};
const HEALTH = { ok: "good", starting: "warn", degraded: "bad" };
const PROBLEMS_SHOWN = 5;
const CIRCUITS_SHOWN = 100;

export const editPins = (verb, racks) => ["POST", "v1/intent/edit", { [verb]: { pinned: [racks] } }];
const setIntent = (fields) => ["PATCH", "v1/intent", fields];

export function drawHeader({ status: { fabric, health, intent } }) {
  document.title = `${fabric} · xWeaver`;
  fill(byId("fabric"), fabric);
  fill(byId("health"), el(`span.pill.${HEALTH[health.status]}-text`, {}, health.status));
  const modes = Object.entries(MODES).map(([mode, title]) =>
    button(mode, setIntent({ mode }), {
      title,
      "aria-pressed": mode === intent.mode,
      "data-confirm": mode === intent.mode ? "" : `${title}, from now on?`,
    }),
  );
  const freeze = button(intent.frozen ? "Unfreeze" : "Freeze", setIntent({ frozen: !intent.frozen }), {
    title: "Keep the optics still",
    "aria-pressed": intent.frozen,
  });
  fill(byId("controls"), el("div.segments", { role: "group", "aria-label": "Mode" }, modes), freeze);
}

export function statusBanners({ health: { problems }, intent, advice, circuits }) {
  const limits = [
    intent.frozen && "The optics are frozen.",
    intent.drained.length && `Drained: ${some(intent.drained)}.`,
    intent.forbidden.length && `Forbidden: ${some(intent.forbidden.map(pair))}.`,
  ].filter(Boolean);
  const shown = problems.slice(0, PROBLEMS_SHOWN).map((problem) => problem.slice(0, 300));
  if (problems.length > shown.length) shown.push(`and ${problems.length - shown.length} more`);
  return [
    advice && adviceBanner(advice, intent, circuits),
    limits.length > 0 && el("div.banner.warn", {}, el("div", {}, limits.join(" "))),
    shown.length > 0 && el("div.banner.bad", {}, el("div", {}, shown.map((p) => el("div", {}, p)))),
  ];
}

function adviceBanner(advice, intent, lit) {
  const steps = { Make: added(lit, advice.circuits), Break: added(advice.circuits, lit) };
  const moves = Object.entries(steps)
    .filter(([, circuits]) => circuits.length)
    .map(([verb, circuits]) => `${verb} ${some(circuits.map(pair))}.`);
  const heading = el("b", {}, `Advice: ${advice.reason}; expected gain ${times(advice.gain)}`);
  const obstacle = intent.frozen ? "Unfreeze" : intent.mode === "observe" && "Leave mode observe";
  const action = obstacle
    ? el("span.dim", {}, `${obstacle} to act on it`)
    : button("Approve", ["POST", `v1/advice/${advice.id}/approve`], { class: "primary" });
  return el("div.banner.advice", {}, el("div", {}, heading, el("div.dim", {}, moves.join(" "))), action);
}

export function drawFigures({ status, gains, demand, devices, links }) {
  const { switches, switches_connected: connected } = status.health;
  const peak = (link) => Math.max(...link.load);
  const busiest = links.reduce((one, other) => (peak(other) > peak(one) ? other : one));
  const ports = devices.optical.flatMap((ocs) => ocs.ports).filter(({ state }) => state !== "fixed");
  const pending = status.bytes_per_s ? "being worked out" : "no traffic yet";
  const figures = [
    ["Gain over no circuits", times(gains?.over_no_circuits), gains ? "the fixed links alone" : pending],
    [
      "Gain over matching",
      times(gains?.over_matching),
      gains ? `ECMP; ${times(gains.over_routed_matching)} if routed alike` : pending,
    ],
    [
      "Traffic between racks",
      rate(status.bytes_per_s),
      demand.scale < 1 ? `emulated at 1/${Math.round(1 / demand.scale)} of the rates` : "in the last period",
    ],
    ["Busiest link", percent(peak(busiest)), peak(busiest) ? pair([busiest.a, busiest.b]) : "all idle"],
    ["Circuits", `${status.circuits.length} / ${Math.floor(ports.length / 2)}`, "carrying traffic"],
    ["Switches", `${connected} / ${switches}`, "connected"],
  ];
  const tile = ([name, value, note]) =>
    el("div.figure", {}, el("span.dim", {}, name), el("strong", {}, value), el("small", {}, note));
  fill(byId("figures"), figures.map(tile));
}

export function drawCircuits({ status: { intent }, links, demand }) {
  const colour = scale("load");
  const lit = links
    .filter(({ kind }) => kind === "circuit")
    .map(({ a, b, load }) => ({ racks: [switchOf(a), switchOf(b)], load: Math.max(...load) }));
  const waiting = added(lit.map(({ racks }) => racks), intent.pinned).map((racks) => ({ racks }));
  const pinned = new Set(intent.pinned.map(pairKey));
  const isPinned = ({ racks }) => pinned.has(pairKey(racks));
  // A short list keeps its order, so that no row moves from under the pointer.
  if (lit.length > CIRCUITS_SHOWN) lit.sort((a, b) => isPinned(b) - isPinned(a) || b.load - a.load);
  const rows = [...waiting, ...lit.slice(0, CIRCUITS_SHOWN)].map((circuit) => [
    pair(circuit.racks),
    circuit.load === undefined ? el("span.warn-text", {}, "not lit yet") : bar(circuit.load, colour),
    isPinned(circuit)
      ? button("Unpin", editPins("remove", circuit.racks), { "aria-pressed": true })
      : button("Pin", editPins("add", circuit.racks)),
  ]);
  const part = lit.length > CIRCUITS_SHOWN ? `the ${CIRCUITS_SHOWN} busiest of ${lit.length}` : "";
  fill(byId("circuits-summary"), part);
  fill(byId("circuits"), table(["Racks", "Load", ""], rows, "No circuit carries traffic."));
  fill(byId("racks"), demand.racks.map((value) => el("option", { value })));
}
