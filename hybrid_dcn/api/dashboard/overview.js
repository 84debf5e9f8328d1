// The header's controls, the banners and the headline figures.

import { byId, el, fill, many } from "./dom.js";
import { added, clock, pair, percent, rate, times } from "./format.js";
import { button, control, hasOutcome } from "./orders.js";
import { view } from "./view.js";

const MODES = {
  observe: "Only advise, and forward on the fixed links",
  approve: "Move the optics when an operator agrees",
  auto: "Move the optics whenever it pays",
};
const HEALTH = { ok: "good", starting: "warn", degraded: "bad" };
const RECENT_MS = 5000;
const PROBLEMS_AT_FIRST = 4;

const setIntent = (fields) => ["PATCH", "v1/intent", fields];

export function drawHeader({ fabric, health, intent, role }, stale) {
  document.title = `${fabric} · xWeaver`;
  fill(byId("fabric"), fabric);
  fill(byId("health"), el(`span.pill.${stale ? "bad" : HEALTH[health.status]}-text`, {}, stale ? "no answer" : health.status));
  fill(byId("role"), role === "standby" && el("span.pill.warn-text", {}, "standby"));
  const modes = Object.entries(MODES).map(([mode, meaning]) =>
    button(mode, setIntent({ mode }), {
      "aria-pressed": String(mode === intent.mode),
      "data-confirm": mode !== intent.mode && `${meaning}, from now on?`,
    }),
  );
  const freeze = button(intent.frozen ? "Unfreeze" : "Freeze", setIntent({ frozen: !intent.frozen }), {
    id: "freeze",
    class: intent.frozen && "primary",
  });
  const controls = control("header", el("span.segments", { role: "group", "aria-label": "Mode" }, modes), freeze);
  fill(byId("controls"), controls || el("span.dim", {}, `mode ${intent.mode}${intent.frozen ? ", frozen" : ""}`));
}

export function drawBanners({ health: { problems }, intent, advice, circuits, role }) {
  const banner = (tone, key, ...text) => el(`div.banner.${tone}`, { key }, el("div.lines", {}, text));
  fill(
    byId("banners"),
    (advice || (hasOutcome("advice") && view.at === null)) && adviceBanner(advice, intent, circuits),
    role === "standby" && banner("warn", "standby", "This controller stands by. Give orders to the active one."),
    intent.frozen && banner("warn", "frozen", "The optics are frozen."),
    problems.length > 0 && banner("bad", "problems", many(problems, PROBLEMS_AT_FIRST, "\n")),
  );
}

/** What it takes to go from one set of circuits to another. */
export function moves(lit, wanted) {
  return Object.entries({ Make: added(lit, wanted), Break: added(wanted, lit) })
    .filter(([, circuits]) => circuits.length)
    .map(([verb, circuits]) => el("div.dim", { key: verb }, `${verb} `, many(circuits.map(pair))));
}

/** It stays for as long as an approval's outcome does. */
function adviceBanner(advice, intent, lit) {
  const text = advice
    ? [el("b", {}, `Advice: ${advice.reason}; expected gain ${times(advice.gain)}`), moves(lit, advice.circuits)]
    : "No advice waits now.";
  const obstacle = advice && (intent.frozen ? "Unfreeze" : intent.mode === "observe" && "Leave mode observe");
  const action = obstacle
    ? el("span.dim", {}, `${obstacle} to act on it`)
    : advice && button("Approve", ["POST", `v1/advice/${advice.id}/approve`], { class: "primary" });
  return el("div.banner.advice", { key: "advice" }, el("div", {}, text), control("advice", action));
}

export function drawFigures({ status, gains, demand, devices, links }) {
  const { switches, switches_connected: connected } = status.health;
  const peak = (link) => Math.max(...link.load);
  const busiest = links.reduce((one, other) => (peak(other) > peak(one) ? other : one));
  const ports = devices.optical.flatMap((ocs) => ocs.ports).filter(({ state }) => state !== "fixed");
  const pending = view.at ? "not recorded then" : status.bytes_per_s ? "being worked out" : "no traffic";
  const routed = gains?.over_routed_matching ? `; ${times(gains.over_routed_matching)} routed alike` : "";
  const isOld = gains?.time && Date.parse(status.time) - Date.parse(gains.time) > RECENT_MS;
  const alone = isOld ? `as of ${clock(gains.time)}` : "the fixed links alone";
  const figures = [
    [
      "Gain over no circuits", times(gains?.over_no_circuits), gains ? alone : pending,
      "How many times longer the fixed links alone would need for the last period's traffic.",
    ],
    [
      "Gain over matching", times(gains?.over_matching), gains ? `ECMP${routed}` : pending,
      "The same, against circuits that join the heaviest pairs of that very traffic and cost nothing to move. Under 1 is usual just after a shift.",
    ],
    [
      "Traffic between racks", rate(status.bytes_per_s),
      demand.scale < 1 ? `emulated at 1/${Math.round(1 / demand.scale)} of the rates` : "in the last period",
      "Measured where it enters the fabric. Traffic within a rack is not counted.",
    ],
    [
      "Busiest link", percent(peak(busiest)), peak(busiest) ? pair([busiest.a, busiest.b]) : "all idle",
      "What its busier direction carried in the last period, as a share of its rate.",
    ],
    [
      "Circuits", `${status.circuits.length} / ${Math.floor(ports.length / 2)}`, "carrying traffic",
      "Those that carry traffic, of the most that the optical ports allow.",
    ],
    [
      "Switches", `${connected} / ${switches}`, "connected",
      "Those that have a session with this controller, of all that it manages.",
    ],
  ];
  const tile = ([name, value, note, meaning]) =>
    el("div.figure", {}, el("span.dim", {}, name), el("strong", {}, value), el("small", {}, note),
      el("details.help", {}, el("summary", { "aria-label": `About ${name}` }, "?"), el("p", {}, meaning)));
  fill(byId("figures"), figures.map(tile));
}
