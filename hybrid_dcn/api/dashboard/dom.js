// Building the page. Text only ever goes in as text, never as markup.

import { percent } from "./format.js";
import { rgb } from "./paint.js";

const NAMED_AT_FIRST = 6;

export const byId = (id) => document.getElementById(id);

/** `el("p.dim", {key}, ...children)`. Attributes and children that are false or null are left out. */
export function el(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name === "key") element.key = value;
    else if (name === "onclick") element.onclick = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter((child) => child !== false && child != null));
  return element;
}

/**
 * Edits the parent's children to match these. A node with the same key, or else the next of the same
 * kind, is kept, and so are the focus, a selection, a scroll position and an open <details>.
 */
export function fill(parent, ...children) {
  const fresh = [...el("div", {}, ...children).childNodes];
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = fresh.map((child) => spare.get(identity(child))?.shift());
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  fresh.forEach((child, nth) => {
    const node = kept[nth] ?? child;
    if (node !== child) update(node, child);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  });
}

const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !["open", "aria-disabled"].includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value; // the content security policy bars the attribute
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  fill(old, ...fresh.childNodes);
}

export function bar(share, colour) {
  const style = { width: percent(share), background: rgb(colour(share)) };
  return el("span.unbroken", {}, el("span.bar", {}, el("i", { style })), percent(share));
}

/** The first few names, and the rest a click away. */
export function many(names, most = NAMED_AT_FIRST, between = ", ") {
  if (names.length <= most + 1) return names.join(between);
  const rest = names.slice(most);
  const more = el("details.more", {}, el("summary", {}, `and ${rest.length} more`), rest.join(between));
  return [`${names.slice(0, most).join(between)} `, more];
}
