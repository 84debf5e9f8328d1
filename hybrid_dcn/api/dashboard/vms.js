// KD-NO: the servers with their VMs, the migrations, and the forecasts.

import { bar, button, byId, el, fill, table } from "./dom.js";
import { figure, moment, percent, rate, some } from "./format.js";
import { scale } from "./paint.js";

const SERVERS_SHOWN = 60;
const VMS_NAMED = 12; // on each server
const MIGRATIONS_SHOWN = 30;
const TONES = { done: "good", running: "warn", failed: "bad", "timed out": "bad", unknown: "bad" };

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
  const count = all.reduce((sum, { vms }) => sum + vms.length, 0);
  const summary = [`${count} on ${all.length} servers`, acting ? "moved as needed" : "moved on approval"];
  if (all.length > SERVERS_SHOWN) {
    all.sort((a, b) => Math.max(b.cpu, b.io) - Math.max(a.cpu, a.io));
    summary.push(`the ${SERVERS_SHOWN} busiest servers are shown`);
  }
  const [colour, suffering] = [scale("load"), new Set(decision?.before.degraded)];
  const headings = ["Began", "State", "VM", "Move", "Why", "Who"];
  fill(byId("vms-summary"), summary.join("; "));
  fill(byId("vms-notes"), problems.map((p) => el("p.bad-text", {}, p)), decision && advice(decision));
  fill(byId("vms"), all.slice(0, SERVERS_SHOWN).map((server) => card(server, colour, suffering)));
  const rows = migrations.slice(0, MIGRATIONS_SHOWN).map(migration);
  fill(byId("migrations"), table(headings, rows, "No VM has been moved yet."));
}

const share = (load, limit) => (limit ? load / limit : 0);

function advice({ id, awaits_approval, moves, before, after }) {
  if (!awaits_approval) return null;
  const steps = moves.map(({ vm, source, target }) => `${vm} from ${source} to ${target}`);
  const costs = `cost ${figure(before.cost)} to ${figure(after.cost)}`;
  const approve = button("Approve moves", ["POST", "v1/orchestration/approve", { id }], {
    class: "primary",
  });
  return el("div.banner.advice", {}, el("div", {}, `Advice: move ${some(steps)}; ${costs}`), approve);
}

function card({ name, rack, maintenance, cpu, io, vms }, colour, suffering) {
  const chips = vms.map((vm) =>
    el(`span.chip.${suffering.has(vm) ? "bad" : "plain"}`, { title: vm }, vms.length <= VMS_NAMED && vm),
  );
  return el(
    "div",
    {},
    el("h3", {}, name, el("small", {}, `in ${rack}${maintenance ? ", in maintenance" : ""}`)),
    el("div.dim.loads", {}, "CPU", bar(cpu, colour), "I/O", bar(io, colour)),
    el("div.chips", {}, chips),
  );
}

function migration({ started_s, state, vm, source, target, reason, detail, who }) {
  return [
    started_s ? moment(started_s * 1e3) : "–",
    el(`span.chip.${TONES[state] ?? "plain"}`, {}, state),
    vm,
    `${source} → ${target}`,
    [reason, detail].filter(Boolean).join("; "),
    who,
  ];
}

export function drawForecasts({ forecasts }) {
  byId("forecasts-section").hidden = !forecasts;
  if (!forecasts) return;
  const { series, total, period_s } = forecasts;
  const rows = series.map(({ metric, vm, peer, unit, latest, median, upper, method, errors }) => {
    const amount = (value) => (value == null ? "–" : unit === "percent" ? percent(value / 100) : rate(value));
    const error = errors ? `${amount(errors.used[0])} against ${amount(errors.last[0])}` : "–";
    const figures = [latest, median[0], upper[0]].map(amount);
    return [peer ? `${vm} → ${peer}` : vm, metric, ...figures, method[0], error];
  });
  const part = total > series.length ? `${series.length} of ${total}` : total;
  const headings = [
    "VM", "Metric", "Now", "Next period", "At most, 9 times in 10", "Method",
    "Mean error, against repeating the last value",
  ];
  fill(byId("forecasts-summary"), `${part} series, in periods of ${period_s} s`);
  fill(byId("forecasts"), table(headings, rows, "No samples have come in yet."));
}
