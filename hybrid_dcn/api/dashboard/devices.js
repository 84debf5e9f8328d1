// Each switch and optical port as a chip that leads to its details. Those in trouble come first.

import { byId, el, fill } from "./dom.js";
import { find } from "./search.js";
import { isSought } from "./view.js";

const TONES = {
  ready: "good", lit: "good", fixed: "good",
  connecting: "warn", held: "warn", drained: "warn",
  disconnected: "bad", unfit: "bad", blocked: "bad", refused: "bad", "set aside": "bad", "at fault": "bad",
};

export function drawDevices({ devices: { switches, optical, refused } }) {
  const electrical = switches.map(({ name, state, drained }) => ({ name, state: drained && state === "ready" ? "drained" : state }));
  const strangers = refused.length > 0 && el("p.bad-text", {}, `Refused, since the fabric file lacks them: ${refused.join(", ")}`);
  fill(byId("devices"), group("Switches", electrical, strangers), optical.map(opticalSwitch));
}

function opticalSwitch({ name, problem, ports, alarms }) {
  const items = ports.map(({ port, state, problem }) => ({ name: port, state: problem && TONES[state] !== "bad" ? "at fault" : state }));
  const raised = (alarms ?? []).map(({ severity, port, text }) => el("p.bad-text", {}, `${severity} alarm on ${port || "the switch"}: ${text}`));
  return group(`Optical switch ${name}`, items, problem && el("p.bad-text", {}, problem), raised);
}

function group(title, items, ...notes) {
  const summary = [...Map.groupBy(items, ({ state }) => state)].map(([state, some]) => `${some.length} ${state}`);
  const isTroubled = ({ state }) => ["bad", "warn"].includes(TONES[state]);
  const chips = items.filter(({ name }) => isSought(name)).sort((a, b) => isTroubled(b) - isTroubled(a)).map(({ name, state }) => {
    const label = TONES[state] === "good" ? name : `${name} ${state}`;
    // The search box reaches the same details, without a stop at each of a thousand chips.
    return el(`button.chip.${TONES[state] ?? "plain"}`, { key: name, tabindex: isTroubled({ state }) ? 0 : -1, onclick: () => find(name) }, label);
  });
  const heading = el("h3", {}, title, el("small", {}, ` ${summary.join(", ")}`));
  return el("div", { key: title }, heading, el("div.chips.scroll.short", { tabindex: 0, role: "group", "aria-label": title }, chips), notes);
}
