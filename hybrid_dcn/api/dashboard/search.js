// The search box, and the switches, ports and hosts that it finds. It narrows the lists too.

import { bar, byId, el, fill } from "./dom.js";
import { drainControl, drainState, linkState } from "./links.js";
import { list, pager } from "./lists.js";
import { scale } from "./paint.js";
import { isSought, look, view } from "./view.js";

const OWN_FIELDS = ["name", "kind", "dpid", "state", "problem", "drained"];

const box = byId("search");
let names = new Set(); // of the switches and ports, in lower case

function search(text) {
  const pages = Object.fromEntries(Object.keys(view.pages).map((name) => [name, []]));
  look({ search: text, exact: names.has(text.toLowerCase()), pages });
  if (text) byId("found").scrollIntoView({ block: "nearest" });
}

export function find(name) {
  box.value = name;
  search(name);
  byId("found").focus({ preventScroll: true });
}

box.addEventListener("input", () => search(box.value.trim()));
byId("clear-search").addEventListener("click", () => {
  box.value = "";
  search("");
  box.focus();
});

export function drawFound(state) {
  const { devices, links, status, hosts } = state;
  const optical = new Map(devices.optical.flatMap((ocs) => ocs.ports).map((port) => [port.port, port]));
  const ends = new Map(links.flatMap((link) => [[link.a, [link, 0]], [link.b, [link, 1]]]));
  const ports = [...new Set([...ends.keys(), ...optical.keys()])];
  names = new Set([...devices.switches.map(({ name }) => name), ...ports].map((name) => name.toLowerCase()));
  byId("found").hidden = !view.search;
  if (!view.search) return;
  fill(byId("found-summary"), `“${view.search}”; the lists below are narrowed to it too`);

  const switchRow = (device) => {
    const { name, dpid, problem, drained } = device;
    const facts = Object.entries(device).filter(([key, value]) => !OWN_FIELDS.includes(key) && value != null);
    const details = [dpid && `dpid ${dpid}`, ...facts.map(([key, value]) => `${key.replaceAll("_", " ")}: ${value}`)];
    const condition = () => [el("div", {}, device.state), drained && drainState(name, state), problem && el("div.bad-text", {}, problem)];
    return { key: name, cells: () => [name, condition(), el("span.dim", {}, details.filter(Boolean).join("; ")), drainControl(name, status)] };
  };
  const colour = scale("load");
  const portRow = (name) => {
    const [link, side] = ends.get(name) ?? [];
    const { state: lit, problem, in_dbm, out_dbm } = optical.get(name) ?? {};
    const far = link && [link.b, link.a][side];
    const light = Object.entries({ in: in_dbm, out: out_dbm }).filter(([, dbm]) => dbm != null);
    return {
      key: name,
      cells: () => [
        name, far ?? "–", problem ? el("span.bad-text", {}, problem) : link ? linkState(link) : lit,
        link ? bar(link.load[side], colour) : "–", light.map(([way, dbm]) => `${way} ${dbm} dBm`).join(", ") || "–",
        drainControl(name, status, ...(link?.kind === "fixed" ? [far] : [])),
      ],
    };
  };
  const hostRow = ({ address, mac, port, vlan }) => ({ key: address, cells: () => [address, mac, port, vlan ?? "–"] });
  const switches = devices.switches.filter(({ name, dpid }) => isSought(name, ...(view.search.length > 7 && dpid ? [dpid] : [])));
  const byNumber = new Intl.Collator("en", { numeric: true }).compare;
  list(byId("found-switches"), ["Switch", "State", "Details", ""], switches.map(switchRow), "No switch matches.");
  list(byId("found-ports"), ["Port", "Leads to", "State", "Sends", "Light at the optical switch", ""],
    ports.filter((port) => isSought(port)).sort(byNumber).map(portRow), "No port matches.");
  list(byId("found-hosts"), ["Host", "MAC", "Port", "VLAN"], (hosts?.hosts ?? []).map(hostRow),
    view.at ? "History keeps no hosts." : "No host matches.", pager("hosts", hosts?.next_offset, "Previous", "Next"));
}
