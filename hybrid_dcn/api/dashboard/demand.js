// The heat map of demand. A click on a cell offers that pair for pinning.

import { byId, tipsOn } from "./dom.js";
import { rate } from "./format.js";
import { clipped, everyNth, rgb, scale, surface, themed, widest, write } from "./paint.js";

const LONGEST_LABEL = 10;
const LABEL_HEIGHT = 18;
const ROOMY_CELL = 9; // pixels, for gaps between cells and rings in them
const SMALLEST_CELL = 5; // pixels; below this, a cell stands for several pairs and shows the busiest

const canvas = byId("demand");
let shown = null;

export function drawDemand({ demand, status }) {
  const { pen, width, height } = surface(canvas);
  const { racks, estimated_bytes_per_s: rates } = demand;
  const labels = racks.map((name) => clipped(name, LONGEST_LABEL));
  const margin = widest(pen, labels) + 8;
  const side = Math.max(Math.min(width - margin, height - LABEL_HEIGHT), SMALLEST_CELL);
  const left = margin + (width - margin - side) / 2;
  const block = Math.ceil((racks.length * SMALLEST_CELL) / side);
  const cells = busiestOfBlocks(rates, block);
  const size = side / cells.length;
  shown = { racks, cells, left, size };

  const most = Math.max(...cells.map((row) => Math.max(...row.map((cell) => cell.value))));
  const [colour, gap] = [scale("heat"), size > ROOMY_CELL ? 1.5 : -0.3];
  cells.forEach((row, y) =>
    row.forEach(({ value }, x) => {
      pen.fillStyle = rgb(colour(Math.sqrt(value / (most || 1))));
      pen.fillRect(left + x * size, LABEL_HEIGHT + y * size, size - gap, size - gap);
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
  const cell = block > 1 ? `; the busiest of each ${block} × ${block}` : "";
  byId("demand-summary").textContent = `row to column${ringed ? "; circuits are ringed" : cell}`;
  byId("demand-most").textContent = rate(most);
}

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

function cellAt(x, y) {
  const row = shown?.cells[Math.floor((y - LABEL_HEIGHT) / shown.size)];
  const cell = row?.[Math.floor((x - shown.left) / shown.size)];
  if (!cell || cell.src === cell.dst) return null;
  return { ...cell, src: shown.racks[cell.src], dst: shown.racks[cell.dst] };
}

tipsOn(canvas, (x, y) => {
  const cell = cellAt(x, y);
  return cell && `${cell.src} → ${cell.dst}\n${rate(cell.value)}`;
});
canvas.addEventListener("click", (event) => {
  const [cell, { a, b }] = [cellAt(event.offsetX, event.offsetY), byId("pin").elements];
  if (cell) [a.value, b.value] = [cell.src, cell.dst];
});
