// The heat map of what each rack sent to each other. Choosing a cell shows that pair's path.

import { byId } from "./dom.js";
import { explore } from "./explore.js";
import { rate, shortNames } from "./format.js";
import { everyNth, isOutdated, rgb, scale, surface, themed, widest, write } from "./paint.js";
import { showPair } from "./pair.js";

const LONGEST_LABEL = 10;
const HELD_BACK = 1.1; // an estimate this many times the measured rate is worth a mark
const LABEL_HEIGHT = 18;
const ROOMY_CELL = 9; // pixels, for gaps between cells and rings in them
const SMALLEST_CELL = 5; // pixels; below this, a cell stands for several pairs and shows the busiest

const canvas = byId("demand");
let shown = null;

export function drawDemand({ demand, status }) {
  if (!isOutdated(canvas, demand)) return;
  const { pen, width, height } = surface(canvas);
  const { racks, bytes_per_s: rates, estimated_bytes_per_s: estimates } = demand;
  const labels = shortNames(racks, LONGEST_LABEL);
  const margin = widest(pen, labels) + 8;
  const side = Math.max(Math.min(width - margin, height - LABEL_HEIGHT), SMALLEST_CELL);
  const left = margin + (width - margin - side) / 2;
  const block = Math.ceil((racks.length * SMALLEST_CELL) / side);
  const cells = busiestOfBlocks(rates, block);
  const size = side / cells.length;
  shown = { racks, cells, left, size, estimates };

  const most = Math.max(...cells.map((row) => Math.max(...row.map((cell) => cell.value))));
  const [colour, gap] = [scale("heat"), size > ROOMY_CELL ? 1.5 : -0.3];
  cells.forEach((row, y) =>
    row.forEach((cell, x) => {
      const [cellLeft, top] = [left + x * size, LABEL_HEIGHT + y * size];
      pen.fillStyle = rgb(colour(Math.sqrt(cell.value / (most || 1))));
      pen.fillRect(cellLeft, top, size - gap, size - gap);
      if (isHeldBack(cell)) {
        const corner = Math.max(size / 3, 4);
        pen.fillStyle = themed("bad");
        pen.fill(new Path2D(`M${cellLeft} ${top}h${corner}l${-corner} ${corner}z`));
      }
    }),
  );
  const step = size / block;
  labels.forEach((label, nth) => {
    const at = step * (nth + 0.5);
    if (nth % everyNth(16, step) === 0) write(pen, label, left - 6, LABEL_HEIGHT + at, "right");
    if (nth % everyNth(margin, step) === 0) write(pen, label, left + at, LABEL_HEIGHT / 2 - 1);
  });
  const ringed = block === 1 && size > ROOMY_CELL;
  if (ringed) ringCircuits(pen, status.circuits, gap);
  const cell = block > 1 ? `; busiest of ${block}×${block}` : "";
  byId("demand-summary").textContent = `measured, row to column${ringed ? "; circuits are ringed" : cell}`;
  byId("demand-most").textContent = rate(most);
  refreshTip();
}

const isHeldBack = ({ src, dst, value }) => shown.estimates[src][dst] > HELD_BACK * value;

function busiestOfBlocks(rates, block) {
  const count = Math.ceil(rates.length / block);
  const cells = Array.from({ length: count }, () => Array(count));
  rates.forEach((row, src) =>
    row.forEach((value, dst) => {
      const [cellsInRow, x] = [cells[Math.floor(src / block)], Math.floor(dst / block)];
      if (!cellsInRow[x] || value > cellsInRow[x].value) cellsInRow[x] = { src, dst, value };
    }),
  );
  return cells;
}

function ringCircuits(pen, circuits, gap) {
  const { racks, left, size } = shown;
  const centres = new Map(racks.map((name, nth) => [name, (nth + 0.5) * size - gap / 2]));
  Object.assign(pen, { strokeStyle: themed("ring"), lineWidth: Math.min(size / 12, 2) });
  for (const [a, b] of circuits) {
    for (const [src, dst] of [[a, b], [b, a]]) {
      const [x, y] = [left + centres.get(dst), LABEL_HEIGHT + centres.get(src)];
      pen.beginPath();
      pen.arc(x, y, Math.min(size / 4, 10), 0, 2 * Math.PI);
      pen.stroke();
    }
  }
}

const cellOf = ({ x, y }) => shown.cells[y]?.[x];

function describe(item) {
  const cell = cellOf(item);
  const { src, dst, value } = cell;
  const estimate = `\nheld back by a full link: it would send an estimated ${rate(shown.estimates[src][dst])}`;
  return `${shown.racks[src]} → ${shown.racks[dst]}\nsends ${rate(value)}${isHeldBack(cell) ? estimate : ""}`;
}

const refreshTip = explore(canvas, {
  at(x, y) {
    const item = shown && { x: Math.floor((x - shown.left) / shown.size), y: Math.floor((y - LABEL_HEIGHT) / shown.size) };
    return item && cellOf(item) && item;
  },
  place: (item) => cellOf(item) && { x: shown.left + (item.x + 0.5) * shown.size, y: LABEL_HEIGHT + (item.y + 0.5) * shown.size },
  step(item, across, down) {
    const next = item ? { x: item.x + across, y: item.y + down } : { x: 1, y: 0 };
    return shown && cellOf(next) ? next : item;
  },
  describe,
  choose(item) {
    const { src, dst } = cellOf(item);
    if (src !== dst) showPair(shown.racks[src], shown.racks[dst]);
  },
});
