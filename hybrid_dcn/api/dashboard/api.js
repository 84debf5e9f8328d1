// The REST API, and the token that it may ask for.

import { byId } from "./dom.js";

const TIMEOUT_MS = 35e3;
let asking = null; // one dialog serves every request that is waiting

// A token in the address is never sent to a server, and is taken out of the history at once.
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname);
}

export async function request(method, path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "X-Operator": "dashboard", "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (reply.status === 401 || reply.status === 403) {
    if (token && token === sessionStorage.getItem("token")) {
      sessionStorage.removeItem("token"); // perhaps an earlier controller's, and a read needs none
      byId("sign-in-refused").hidden = false;
    }
    if (token || (await (asking ??= askForToken()))) return request(method, path, body);
  }
  const answer = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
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
