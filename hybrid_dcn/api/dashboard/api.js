// The REST API, and the token that it may ask for.

import { byId } from "./dom.js";

const READ_TIMEOUT_MS = 35e3; // a write has none, since only its answer can say what became of it
let asking = null; // one dialog serves every request that is waiting

// A token in the address is never sent to a server, and is taken out of the history at once.
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.search);
}

/** The controller itself said no. After any other error, it may or may not have acted. */
export class Refusal extends Error {}

export const request = async (method, path, body) => (await exchange(method, path, body)).answer;

export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return request("GET", `v1/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`);
}

/** `onWire` hears when the request goes out, and when it has been answered. */
export async function exchange(method, path, body, onWire = () => {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "X-Operator": "dashboard", "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
  onWire(true);
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  onWire(false);
  if (reply.status === 401 || reply.status === 403) {
    if (token && token === sessionStorage.getItem("token")) {
      sessionStorage.removeItem("token"); // perhaps an earlier controller's, and a read needs none
      byId("sign-in-refused").hidden = false;
    }
    if (token || (await (asking ??= askForToken()))) return exchange(method, path, body, onWire);
  }
  const answer = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw Object.assign(new Refusal(answer.error), { status: reply.status });
  return { answer, status: reply.status };
}

async function askForToken() {
  const dialog = byId("sign-in");
  const form = dialog.querySelector("form");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (dialog.returnValue) sessionStorage.setItem("token", form.elements.token.value.trim());
  form.reset();
  byId("sign-in-refused").hidden = true;
  asking = null;
  return Boolean(dialog.returnValue);
}
