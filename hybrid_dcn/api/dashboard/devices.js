// Each switch and optical port as a chip. Among many, only those in trouble keep their names.

import { byId, el, fill } from "./dom.js";

const MOST_NAMED = 48;
const TONES = {
  ready: "good", lit: "good", fixed: "good",
  connecting: "warn", held: "warn", drained: "warn", "set aside": "warn",
  disconnected: "bad", unfit: "bad", blocked: "bad", refused: "bad",
};

export function drawDevices({ devices: { switches, optical, refused } }) {
  const electrical = switches.map(({ name, state, drained, dpid, problem }) => ({
    name,
    state: drained && state === "ready" ? "drained" : state,
    notes: [dpid && `dpid ${dpid}`, problem],
  }));
  const strangers = refused.map((name) => ({ name, state: "refused", notes: ["not in the file"] }));
  fill(byId("devices"), group("Switches", [...electrical, ...strangers]), optical.map(opticalSwitch));
}

function opticalSwitch({ name, problem, ports, alarms }) {
  const light = (way, dbm) => dbm != null && `light ${way} ${dbm} dBm`;
  const items = ports.map(({ port, state, in_dbm, out_dbm }) => ({
    name: port,
    state,
    notes: [light("in", in_dbm), light("out", out_dbm)],
  }));
  const raised = (alarms ?? []).map(({ severity, port, text }) =>
    el("p.warn-text", {}, `${severity} alarm on ${port || "the switch"}: ${text}`),
  );
  return group(`Optical switch ${name}`, items, problem && el("p.bad-text", {}, problem), ...raised);
}

function group(title, items, ...notes) {
  const counts = new Map();
  for (const { state } of items) counts.set(state, (counts.get(state) ?? 0) + 1);
  const summary = [...counts].map(([state, count]) => `${count} ${state}`).join(", ");
  const chips = items.map(({ name, state, notes }) => {
    const tone = TONES[state] ?? "plain";
    const troubled = (tone === "bad" || tone === "warn") && counts.get(state) <= MOST_NAMED;
    const title = [`${name}: ${state}`, ...notes].filter(Boolean).join("\n");
    return el(`span.chip.${tone}`, { title }, (troubled || items.length <= MOST_NAMED) && name);
  });
  const heading = el("h3", {}, title, el("small", {}, summary));
  return el("div", {}, heading, el("div.chips", {}, chips), notes);
}
