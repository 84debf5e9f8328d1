// KD-NO: the servers with their VMs, the migrations, and the forecasts.

import { bar, byId, el, fill, many } from "./dom.js";
import { figure, moment, percent, rate } from "./format.js";
import { list, orNothingFound, pager } from "./lists.js";
import { button, control, hasOutcome } from "./orders.js";
import { scale } from "./paint.js";
import { isSought, view } from "./view.js";

const TONES = { done: "good", running: "warn", failed: "bad", "timed out": "bad", unknown: "bad" };

const share = (load, limit) => (limit ? load / limit : 0);

export function drawVms({ orchestration }) {
  byId("vms-section").hidden = !orchestration;
  if (!orchestration) return;
  const { servers, decision, migrations, problems, acting } = orchestration;
  const all = Object.entries(servers).map(([name, server]) => ({
    ...server,
    name,
    cpu: share(server.cpu_load, server.cpu_limit),
    io: share(server.io_load, server.io_limit),
  }));
  all.sort((a, b) => Math.max(b.cpu, b.io) - Math.max(a.cpu, a.io));
  const count = all.reduce((sum, { vms }) => sum + vms.length, 0);
  const [colour, degraded] = [scale("load"), new Set(decision?.before.degraded)];
  const chip = (vm) => (degraded.has(vm) ? el("span.chip.bad", {}, `${vm}, overloaded`) : el("span.chip.plain", {}, vm));
  const row = ({ name, rack, maintenance, cpu, io, vms }) => ({
    key: name,
    cells: () => [[name, maintenance && el("div.warn-text", {}, "in maintenance")], rack, bar(cpu, colour), bar(io, colour), el("div.chips", {}, vms.map(chip))],
  });
  fill(byId("vms-summary"), `${count} on ${all.length} servers; ${acting ? "moved as needed" : "moved on approval"}`);
  fill(byId("vms-notes"), problems.map((problem) => el("p.bad-text", {}, problem)), advice(decision));
  const sought = all.filter(({ name, rack, vms }) => isSought(name, rack, ...vms));
  list(byId("vms"), ["Server", "Rack", "CPU", "I/O", "VMs"], sought.map(row), orNothingFound("No server is known yet."));
  const moved = migrations.filter(({ vm, source, target }) => isSought(vm, source, target));
  list(byId("migrations"), ["Began", "State", "VM", "Move", "Why, and who"], moved.map(migration), orNothingFound("No VM has been moved yet."));
}

function advice(decision) {
  const waits = decision?.awaits_approval;
  if (!waits && !hasOutcome("moves")) return null;
  const text = waits
    ? ["Advice: move ", many(decision.moves.map(({ vm, source, target }) => `${vm} from ${source} to ${target}`)),
      el("div.dim", {}, `The cost would go from ${figure(decision.before.cost)} to ${figure(decision.after.cost)}.`)]
    : "No advice waits now.";
  const approve = waits && button("Approve moves", ["POST", "v1/orchestration/approve", { id: decision.id }], { class: "primary" });
  return el("div.banner.advice", {}, el("div", {}, text), control("moves", approve));
}

function migration({ id, started_s, state, vm, source, target, reason, detail, who }) {
  const why = () => [[reason, detail].filter(Boolean).join("; "), el("span.dim", {}, ` · ${who}`)];
  const chip = () => el(`span.chip.${TONES[state] ?? "plain"}`, {}, state);
  return { key: id, cells: () => [started_s ? moment(started_s * 1e3) : "–", chip(), vm, `${source} → ${target}`, why()] };
}

export function drawForecasts({ forecasts }) {
  byId("forecasts-section").hidden = !forecasts;
  if (!forecasts) return;
  const { series, total, period_s } = forecasts;
  const rows = series.map(({ metric, vm, peer, unit, latest, median, upper, method, errors }) => {
    const amount = (value) => (value == null ? "–" : unit === "percent" ? percent(value / 100) : rate(value));
    const error = errors ? `${amount(errors.used[0])} against ${amount(errors.last[0])}` : "–";
    const figures = [latest, median[0], upper[0]].map(amount);
    return { key: `${metric} ${vm} ${peer}`, cells: () => [peer ? `${vm} → ${peer}` : vm, metric, ...figures, method[0], error] };
  });
  const end = (view.pages.forecasts.at(-1) ?? 0) + series.length;
  const headings = ["VM", "Metric", "Now", "Next period", "At most, 9 times in 10", "Method", "Mean error, against repeating the last value"];
  fill(byId("forecasts-summary"), `${total} series, in periods of ${period_s} s`);
  list(byId("forecasts"), headings, rows, "No samples have come in yet.", pager("forecasts", end < total ? end : null, "Previous", "Next"));
}
