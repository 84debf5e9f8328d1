// Building the page. Text only ever goes in as text, never as markup.

import { percent } from "./format.js";
import { rgb } from "./paint.js";

export const byId = (id) => document.getElementById(id);

/** `el("p.dim", {title}, ...children)`; false and null children are left out. */
export function el(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat().filter((child) => child !== false && child != null);

/** Changes only what differs, so that a button survives a refresh in the middle of a click. */
export function fill(parent, ...children) {
  const fresh = [...el("div", {}, ...children).childNodes];
  fresh.forEach((child, nth) => {
    const old = parent.childNodes[nth];
    if (!old) parent.append(child);
    else if (!old.hasChildNodes() && old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) {
      fill(old, ...child.childNodes);
    } else old.replaceWith(child);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

/** A button that sends a request when it is clicked; see main.js. */
export function button(label, request, attributes = {}) {
  return el("button", { "data-request": JSON.stringify(request), ...attributes }, label);
}

export function bar(share, colour) {
  const style = { width: percent(share), background: rgb(colour(share)) };
  return el("span.unbroken", {}, el("span.bar", {}, el("i", { style })), percent(share));
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return el("p.dim", {}, whenEmpty);
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = el("tbody", {}, rows.map((cells) => row("td", cells)));
  return el("table", {}, el("thead", {}, row("th", headings)), body);
}

/** Shows what `describe(x, y)` says of the point under the pointer. */
export function tipsOn(canvas, describe) {
  const tip = byId("tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    tip.textContent = describe(event.offsetX, event.offsetY) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  });
}
