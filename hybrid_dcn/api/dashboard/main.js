// Polls the API, draws the page, and sends what the operator asks for.

import { request } from "./api.js";
import { drawChanges } from "./changes.js";
import { drawDemand } from "./demand.js";
import { drawDevices } from "./devices.js";
import { byId, el, fill } from "./dom.js";
import { clock } from "./format.js";
import { drawCircuits, drawFigures, drawHeader, editPins, statusBanners } from "./overview.js";
import { gradient } from "./paint.js";
import { drawTopology } from "./topology.js";
import { drawForecasts, drawVms } from "./vms.js";

const REST_MS = 1000;
const REST_PER_WORK = 6; // a large fabric is polled less often
const PANELS = [
  drawHeader, drawFigures, drawTopology, drawDemand, drawChanges, drawCircuits, drawDevices,
  drawVms, drawForecasts,
];

let state = null;
let outage = null; // why the last poll failed
let refusal = null; // why the operator's last request did
let wake = () => {};

/** One at a time, since the controller has switches to answer too. */
async function read() {
  const get = (path) => request("GET", `v1/${path}`);
  const status = await get("status");
  const optional = (part, path) => (status.parts.includes(part) ? get(path).catch(() => null) : null);
  return {
    status,
    devices: await get("devices"),
    demand: await get("demand"),
    ...(await get("links")),
    ...(await get("gains")),
    ...(await get("changes?limit=30")),
    forecasts: await optional("telemetry", "forecasts"),
    orchestration: await optional("orchestration", "orchestration"),
  };
}

function describeOutage() {
  const since = state ? ` Below is how things stood at ${clock(state.status.time)}.` : "";
  return `The controller cannot be read (${outage}); the switches keep their rules.${since}`;
}

function draw() {
  document.body.classList.toggle("stale", Boolean(outage));
  byId("load-scale").style.background = gradient("load");
  byId("demand-scale").style.background = gradient("heat");
  const dismiss = el("button", { "data-dismiss": "" }, "Dismiss");
  fill(
    byId("banners"),
    outage && el("div.banner.bad", { role: "alert" }, describeOutage()),
    refusal && el("div.banner.bad", { role: "alert" }, el("div", {}, refusal), dismiss),
    state && !outage && statusBanners(state.status),
  );
  if (outage) fill(byId("health"), el("span.pill.bad-text", {}, "unreachable"));
  else if (state) PANELS.forEach((panel) => panel(state));
}

async function poll() {
  const started = performance.now();
  let woken = false;
  wake = () => (woken = true);
  if (!document.hidden) {
    [state, outage] = await read().then((now) => [now, null], (error) => [state, error.message]);
  }
  const rest = Math.min(Math.max(REST_PER_WORK * (performance.now() - started), REST_MS), 5 * REST_MS);
  const timer = setTimeout(poll, woken ? 0 : rest);
  wake = () => {
    clearTimeout(timer);
    poll();
  };
  draw();
}

async function send([method, path, body]) {
  refusal = await request(method, path, body).then(() => null, (error) => `Not done: ${error.message}`);
  if (refusal) scrollTo({ top: 0 });
  wake();
}

document.addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.request && (!dataset.confirm || confirm(dataset.confirm))) {
    send(JSON.parse(dataset.request));
  } else if ("dismiss" in dataset) {
    refusal = null;
    draw();
  }
});
byId("pin").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { a, b } = event.target.elements;
  await send(editPins("add", [a.value, b.value]));
  if (!refusal) event.target.reset();
});
document.addEventListener("visibilitychange", () => wake());
addEventListener("resize", draw);
poll();
