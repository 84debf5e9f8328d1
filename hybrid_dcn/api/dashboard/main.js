// Reads the API and draws the page.
//
// Two loops run. The heartbeat reads the small `/v1/status` and so knows within 3 s that the
// controller has stopped answering. The other reads everything else, for the moment that is shown.

import { Refusal, get as read } from "./api.js";
import { drawChanges, drawEvents } from "./changes.js";
import { drawCircuits, drawLimits } from "./circuits.js";
import { drawDemand } from "./demand.js";
import { drawDevices } from "./devices.js";
import { byId, el, fill } from "./dom.js";
import { clock, moment } from "./format.js";
import { drawFlows, drawLinks } from "./links.js";
import { awaitsOrders, followOrders, guarding } from "./orders.js";
import { drawBanners, drawFigures, drawHeader } from "./overview.js";
import { gradient } from "./paint.js";
import { drawPair } from "./pair.js";
import { drawFound } from "./search.js";
import { chartsEnd, drawTimeline, setPresent } from "./timeline.js";
import { drawTopology } from "./topology.js";
import { view } from "./view.js";
import { drawForecasts, drawVms } from "./vms.js";

const HEARTBEAT_MS = 600;
const STALE_MS = 2500;
const LAGGING_MS = 6000; // the heartbeat is answered, but the larger reads are not
const [REST_MS, LONGEST_REST_MS] = [1000, 2500];
const REST_PER_WORK = 6; // a large fabric is read less often
const SUPERSEDED = new Error("another moment has been chosen");
const PANELS = [
  drawFound, drawFigures, drawTopology, drawDemand, drawCircuits, drawPair, drawLimits, drawLinks,
  drawFlows, drawEvents, drawChanges, drawDevices, drawVms, drawForecasts,
];

let live = null; // the latest status
let heardAt = performance.now(); // when the controller was last known to be in that state
let silence = null; // why the last heartbeat failed
let stale = false;
let readAt = performance.now(); // when everything was last read
let lagging = false;
let state = null; // everything, at `state.at`
let series = null;
let failure = null; // why the last read of everything failed

const iso = (at) => (at === null ? null : new Date(at).toISOString());
const orError = (reading) => reading.catch((error) => ({ error: error.message }));

async function readStatus() {
  const asked = performance.now();
  const status = await read("status");
  if (asked < (live?.asked ?? 0)) return; // an order's effect must not be drawn over by an older answer
  [live, silence, heardAt] = [{ ...status, asked }, null, performance.now() - status.age_s * 1e3];
  setPresent(status.time);
}

/** One at a time, since the controller has switches to answer too. */
async function readAll() {
  const { at, search, exact, pair, pages, span } = view;
  const get = (...what) => (view.at === at ? read(...what) : Promise.reject(SUPERSEDED));
  if (at === null || !live) await readStatus();
  series = await orError(read("history", { seconds: span, at: iso(chartsEnd()) }));
  const when = { at: iso(at) };
  const kept = state?.at === at && at !== null; // the past does not change
  const { status, devices, demand, links } = kept ? state : {
    status: at === null ? live : await get("status", when),
    devices: await get("devices", when),
    demand: await get("demand", when),
    ...(await get("links", when)),
  };
  const now = (wanted, ...what) => (wanted && at === null ? get(...what).catch(() => null) : null);
  const gained = ({ since, over_no_circuits }) => over_no_circuits && Math.abs(Date.parse(since) - at) < Math.max(span * 4, 30e3);
  return {
    at, status, devices, demand, links,
    flows: await get("flows", { ...when, limit: 1000, offset: pages.flows.at(-1) }),
    gains: at === null ? (await get("gains")).gains : series.points?.findLast(gained),
    ...(await get("changes", { ...when, limit: 30, before: pages.changes.at(-1) })),
    events: await orError(get("history/events", { ...when, limit: 50, search: search.slice(0, 200), before: pages.events.at(-1) })),
    path: pair && at === null && { asked: pair, ...(await orError(get("path", pair))) },
    hosts: await now(search, "hosts", { [exact ? "on" : "search"]: search, offset: pages.hosts.at(-1) }),
    forecasts: await now(live.parts.includes("telemetry"), "forecasts", { limit: 100, offset: pages.forecasts.at(-1) }),
    orchestration: await now(live.parts.includes("orchestration"), "orchestration"),
  };
}

function drawNotices() {
  const since = live ? ` This is how things stood at ${clock(live.time)}.` : "";
  const why = silence ?? (live?.age_s > 1 ? "its control thread is busy or stuck" : "it does not answer");
  const slow = lagging && state && `Stale: the controller is slow. The loads are those of ${clock(state.demand.time)}.`;
  const warning = stale ? `Stale: the controller cannot be read (${why}). The switches keep their rules.${view.at === null ? since : ""}` : failure ?? slow;
  fill(byId("warning"), warning && el("div.notice.bad", { role: "alert" }, warning));
  byId("past").hidden = view.at === null;
  fill(byId("past-time"), view.at !== null && (state?.at === view.at ? `As recorded at ${moment(state.status.time)}` : `${failure ? "Asked for" : "Loading"} ${moment(view.at)}`));
  // The figures of another moment stay while this one loads, and are hidden if it does not exist.
  const other = Boolean(state) && state.at !== view.at;
  document.body.classList.toggle("stale", stale || lagging || Boolean(failure));
  document.body.classList.toggle("loading", other);
  document.body.classList.toggle("unknown", !state || (other && Boolean(failure)));
}

function drawMoment() {
  drawNotices();
  drawTimeline(series);
}

function draw() {
  guarding(() => {
    drawMoment();
    byId("load-scale").style.background = gradient("load");
    byId("demand-scale").style.background = gradient("heat");
    if (!state) return;
    if (state.at === null) state.status = live;
    drawHeader(state.status, stale);
    drawBanners(state.status);
    PANELS.forEach((panel) => panel(state));
  });
}

/** Runs `work` again and again, resting as long as it says. The result makes it run now. */
function repeat(work) {
  let [timer, running, again] = [null, false, false];
  async function run() {
    clearTimeout(timer);
    if ((again = running)) return;
    running = true;
    const rest = document.hidden ? REST_MS : await work();
    running = false;
    timer = setTimeout(run, again ? 0 : rest);
  }
  run();
  return run;
}

view.at = Date.parse(new URLSearchParams(location.search).get("at")) || null;

const beat = repeat(async () => {
  try {
    await readStatus();
    if (awaitsOrders()) followOrders((await read("orders")).orders);
  } catch (error) {
    silence = error instanceof Refusal ? error.message : "it does not answer";
  }
  return HEARTBEAT_MS;
});
const refresh = repeat(async () => {
  const [started, { at }] = [performance.now(), view];
  try {
    const all = await readAll();
    if (view.at !== at) return 0;
    [state, failure, readAt, lagging] = [all, null, performance.now(), false];
  } catch (error) {
    if (view.at !== at) return 0;
    failure = error instanceof Refusal ? error.message.replace(/^at: n/, "N") : "The controller cannot be read.";
  }
  const work = performance.now() - started;
  draw();
  return Math.min(Math.max(REST_PER_WORK * work, REST_MS), LONGEST_REST_MS);
});
setInterval(() => {
  const [was, watching] = [`${stale} ${lagging}`, !document.hidden && !byId("sign-in").open];
  stale = watching && performance.now() - heardAt > STALE_MS;
  lagging = watching && view.at === null && performance.now() - readAt > LAGGING_MS;
  if (`${stale} ${lagging}` !== was) draw();
}, 200);

addEventListener("redraw", draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("look", () => {
  failure = null;
  if (state?.at === view.at) draw();
  else drawMoment();
  beat();
  refresh();
});
document.addEventListener("visibilitychange", () => [beat(), refresh()]);
