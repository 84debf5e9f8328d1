// The links by load, with their drains, and the large flows.

import { bar, byId, el, fill, many } from "./dom.js";
import { duration, percent, rate, switchOf } from "./format.js";
import { list, orNothingFound, pager } from "./lists.js";
import { button, control, edit } from "./orders.js";
import { scale } from "./paint.js";
import { showPair } from "./pair.js";
import { isSought } from "./view.js";

const EMPTY = 0.005; // of a link's rate; probes and the like stay under it

export function drainControl(name, { intent }, ...otherNames) {
  const drained = [name, ...otherNames].filter((one) => intent.drained.includes(one));
  const order = drained.length
    ? button("Undrain", edit("remove", "drained", drained), { "aria-label": `Undrain ${name}` })
    : button("Drain", edit("add", "drained", [name]), {
      "aria-label": `Drain ${name}`,
      "data-confirm": `Move all traffic off ${name}?`,
    });
  return control(`drain ${name}`, order);
}

/** Of a drained switch or port: by its links' measured load, and with the controller's reason. */
export function drainState(name, { links, status }) {
  const own = links.filter(({ a, b }) => [a, b, switchOf(a), switchOf(b)].includes(name));
  const load = Math.max(0, ...own.flatMap((link) => link.load));
  const { state, crossing = [] } = status.drains.find((drain) => drain.name === name) ?? {};
  if (state === "drained" && load < EMPTY) return el("span.good-text", {}, "drained, empty");
  const said = load >= EMPTY ? `still carrying ${percent(load)}` : state === "blocked" ? "idle, but routes still cross it" : "moving the routes";
  return [el("span.warn-text", {}, `draining, ${said}`), el("div.dim.lines", {}, many(crossing, 1, "\n"))];
}

export function linkState({ state, problem, load }) {
  if (problem || state === "down") return el("span.bad-text", {}, problem ?? "is down");
  if (state === "up") return "up";
  const peak = Math.max(...load);
  return peak >= EMPTY ? el("span.warn-text", {}, `draining, still carrying ${percent(peak)}`) : el("span.good-text", {}, "drained, empty");
}

export function drawLinks({ links, status }) {
  const colour = scale("load");
  const rank = ({ state, problem, load }) => (problem || state !== "up" ? 100 : 0) + Math.max(...load);
  const rows = links.filter(({ a, b }) => isSought(a, b)).sort((one, other) => rank(other) - rank(one)).map((link) => ({
    key: `${link.a} ${link.b}`,
    cells: (gone) => [
      link.a, link.b, `${link.kind}, ${link.gbps} Gbit/s`, gone ? "no longer lit" : linkState(link),
      ...link.load.map((load) => !gone && bar(load, colour)), drainControl(link.a, status, link.b),
    ],
  }));
  const offPlan = status.mismatches.map(({ src, dst, planned, measured }) => `${src} → ${dst} is at ${percent(measured)}, planned ${percent(planned)}`);
  fill(byId("off-plan"), offPlan.length > 0 ? el("span.warn-text", {}, "Not as planned: ", many(offPlan, 1, "; ")) : "No load is far from the plan's.");
  fill(byId("links-summary"), `${rows.length}; faults first, then the busiest`);
  list(byId("links"), ["Port A", "Port B", "Kind", "State", "A to B", "B to A", ""], rows, orNothingFound("No links."));
}

export function drawFlows({ flows: { flows, many: areMany, next_offset } }) {
  const rows = flows.filter(({ src, dst, path }) => isSought(src, dst, ...(path ?? []))).map((flow) => ({
    key: `${flow.src} ${flow.dst} ${flow.bucket ?? flow.path}`,
    cells: (gone) => [
      el("button.link", { onclick: () => showPair(flow.src, flow.dst) }, `${flow.src} → ${flow.dst}`),
      gone ? "ended" : [el("span.unbroken", {}, rate(flow.bytes_per_s)), flow.bucket === null && el("div.dim", {}, "may be several"), flow.held_back && el("div.warn-text", {}, "held back")],
      el("span.unbroken", {}, duration(Math.round(flow.age_s))),
      flow.path?.join(" › ") ?? el("span.dim", {}, "the plan's split"),
    ],
  }));
  fill(byId("flows-summary"), rows.length ? "fastest first" : "");
  list(byId("flows"), ["Racks", "Rate", "Age", "Path"], rows, orNothingFound(areMany ? "The flows are many, so none needs a path of its own." : "No large flow stands out."), pager("flows", next_offset, "Faster", "Slower"));
}
