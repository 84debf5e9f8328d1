// Buttons that give orders. Each shows what became of its order, and does only what it showed.

import { Refusal, exchange } from "./api.js";
import { el } from "./dom.js";
import { look, redraw, view } from "./view.js";

const UNSURE_AFTER_MS = 2500;
const DONE_SHOWN_MS = 8000;
const LOCK_MS = 700; // longer than a double click, and than a hand needs to stop
const ACCEPTED = 202;
const TONES = { waiting: "warn", done: "good", failed: "bad", unknown: "bad", note: "warn" };

const outcomes = new Map(); // by control: {state, text, order, busy}

export const edit = (verb, key, items) => ["POST", "v1/intent/edit", { [verb]: { [key]: items } }];
export const hasOutcome = (key) => outcomes.has(key);

/** The buttons of one control share a key, and so an outcome. The past takes no orders. */
export function control(key, ...buttons) {
  return view.at === null && el("span.control", { key, "data-control": key }, outcome(key), el("span.buttons", {}, buttons));
}

export function button(label, request, attributes = {}) {
  return el("button", { "data-request": JSON.stringify(request), ...attributes }, label);
}

export function outcome(key) {
  const { state, text } = outcomes.get(key) ?? {};
  return el(`span.outcome.${TONES[state] ?? "plain"}-text`, { role: "status" }, text);
}

export function tell(key, state, text, rest = {}) {
  const told = { state, text, ...rest };
  outcomes.set(key, told);
  const forget = () => outcomes.get(key) === told && outcomes.delete(key) && redraw();
  if (state === "done" || state === "note") setTimeout(forget, DONE_SHOWN_MS);
  redraw();
}

/** True if the controller took the order. */
export async function send(key, [method, path, body]) {
  if (view.at !== null || outcomes.get(key)?.busy || outcomes.get(key)?.order) return false;
  tell(key, "waiting", "Waiting", { busy: true });
  const unsure = () => tell(key, "unknown", "No answer yet: the outcome is unknown", { busy: true });
  let timer = null;
  const restart = (sent) => {
    clearTimeout(timer);
    if (sent) timer = setTimeout(unsure, UNSURE_AFTER_MS); // not while it asks for the token
  };
  try {
    const { status, answer } = await exchange(method, path, body, restart);
    if (status === ACCEPTED) tell(key, "waiting", "Waiting: accepted", { order: answer.id });
    else tell(key, "done", "Done");
    return true;
  } catch (error) {
    const sure = error instanceof Refusal && error.status !== 500 && !error.message.includes("for the outcome");
    if (sure) tell(key, "failed", `Not done: ${error.message}`);
    else tell(key, "unknown", "No answer came: the outcome is unknown. See Events.");
    return false;
  } finally {
    restart(false);
    look();
  }
}

export const awaitsOrders = () => [...outcomes.values()].some(({ order }) => order);

/** Takes the controller's record of orders. */
export function followOrders(orders) {
  for (const [key, { order, text }] of outcomes) {
    const { state, detail } = orders.find(({ id }) => id === order) ?? {};
    const why = detail ? `: ${detail}` : "";
    if (state === "done") tell(key, "done", `Done${why}`);
    else if (state === "accepted" && why && text !== `Waiting${why}`) tell(key, "waiting", `Waiting${why}`, { order });
    else if (state && state !== "accepted") tell(key, "failed", `Failed${why}`);
  }
}

function lock(target) {
  target.setAttribute("aria-disabled", "true");
  clearTimeout(target.unlocking);
  target.unlocking = setTimeout(() => target.removeAttribute("aria-disabled"), LOCK_MS);
}

/** Runs `draw`. A button that it moves, or gives another order, takes no click for a moment. */
export function guarding(draw) {
  const survey = () => new Map([...document.querySelectorAll("[data-request]")].map((target) => {
    const { right, top } = target.getBoundingClientRect();
    return [target, { right, top, request: target.dataset.request }];
  }));
  const before = survey();
  draw();
  if (!before.size) return;
  for (const [target, now] of survey()) {
    const was = before.get(target);
    const moved = was && Math.max(Math.abs(was.top - now.top), Math.abs(was.right - now.right)) > 8;
    if (moved || was?.request !== now.request) lock(target);
  }
}

document.addEventListener("click", ({ target, detail }) => {
  const { request, confirm: question } = target.dataset ?? {};
  if (!request || detail > 1) return;
  const key = target.closest("[data-control]").dataset.control;
  if (target.hasAttribute("aria-disabled")) {
    if (!outcomes.has(key)) tell(key, "note", "This had just changed, so nothing was sent");
  } else if (!question || confirm(question)) {
    lock(target);
    send(key, JSON.parse(request));
  }
});
