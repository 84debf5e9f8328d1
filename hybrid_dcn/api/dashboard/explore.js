// Lets the mouse, a finger and the keys reach the items of a canvas alike.

import { byId } from "./dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STRIDE = 10; // with Shift

/**
 * `at(x, y)` and `step(item, across, down)` find an item, `place(item)` gives its {x, y} if it still
 * exists, and `choose(item)` acts on it. A first tap only describes; a second chooses.
 * Call the result after each drawing, so that a tip under a resting pointer stays true.
 */
export function explore(canvas, { at, step, place, describe, choose, point = () => {} }) {
  const [tip, cursor] = [byId("tip"), byId("cursor")];
  let [item, pointer, tapped] = [null, null, null];

  function show(next) {
    const had = item;
    item = next != null && place(next) ? next : null;
    point(item);
    if (item === null && had === null) return;
    tip.hidden = item === null;
    cursor.hidden = item === null || Boolean(pointer);
    if (item === null) return;
    const [box, spot, text] = [canvas.getBoundingClientRect(), pointer ?? place(item), describe(item)];
    const [x, y] = [box.left + spot.x, box.top + spot.y];
    if (tip.textContent !== text) tip.textContent = text;
    Object.assign(cursor.style, { left: `${x}px`, top: `${y}px` });
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(x + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${y + 22 + tip.offsetHeight > innerHeight ? y - 14 - tip.offsetHeight : y + 14}px`;
  }
  const refresh = () => show(pointer ? at(pointer.x, pointer.y) : item);
  function leave() {
    pointer = tapped = null;
    show(null);
  }

  canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y, pointerType }) => {
    if (pointerType === "touch") return;
    pointer = { x, y };
    refresh();
  });
  canvas.addEventListener("pointerleave", ({ pointerType }) => pointerType !== "touch" && leave());
  canvas.addEventListener("blur", leave);
  canvas.addEventListener("click", ({ offsetX, offsetY, pointerType }) => {
    show(at(offsetX, offsetY));
    const again = tapped === JSON.stringify(item);
    tapped = JSON.stringify(item);
    if (item !== null && (again || pointerType !== "touch")) choose(item);
  });
  canvas.addEventListener("keydown", (event) => {
    const stride = event.shiftKey ? STRIDE : 1;
    if (event.key in ARROWS) {
      pointer = null;
      show(step(item, ...ARROWS[event.key].map((move) => move * stride)));
    } else if (event.key === "Enter" && item !== null) choose(item);
    else return;
    event.preventDefault();
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && leave());
  addEventListener("scroll", () => item !== null && show(item));
  return refresh;
}
