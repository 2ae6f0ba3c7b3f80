// Lays out a heatmap, and draws its cells, axes and bars on a canvas.
import { brief, clamp, highest, maxAbs } from "./elements.js";

export const LEFT = 30;
export const TOP = 20;
const BOTTOM = 4;
const BARS_GAP = 14;
const TITLE_Y = 9;
const MIN_CELL_FOR_SEAMS = 10;
const TICK_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500];

// Returns the lengths in CSS pixels.
export function layOut({ rows, bars, height }, width) {
  const units = highest(rows.map((row) => row.length));
  let barsWidth = 0;
  let cellsWidth = width - LEFT;
  if (bars) {
    barsWidth = clamp(width * 0.22, 84, 190);
    cellsWidth -= barsWidth + BARS_GAP;
  }
  const cellHeight = clamp(Math.round(height / rows.length), 2, 44);
  return {
    width,
    height: TOP + cellHeight * rows.length + BOTTOM,
    units,
    cellWidth: cellsWidth / units,
    cellHeight,
    barsWidth,
  };
}

export function drawHeatmap(canvas, { rows, scale, bars }, layout) {
  canvas.width = Math.round(layout.width * devicePixelRatio);
  canvas.height = Math.round(layout.height * devicePixelRatio);
  canvas.style.height = `${layout.height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  drawCells(pen, rows, scale, layout);

  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  useColour(pen, "--faint");
  drawAxes(pen, rows.length, layout);
  if (bars) drawBars(pen, bars, layout);
}

function useColour(pen, variable) {
  pen.fillStyle = getComputedStyle(pen.canvas).getPropertyValue(variable);
}

// Between the device's pixels, an edge would show as a seam.
function snap(length) {
  return Math.round(length * devicePixelRatio) / devicePixelRatio;
}

function drawCells(pen, rows, scale, { cellWidth, cellHeight }) {
  const seam = Math.min(cellWidth, cellHeight) >= MIN_CELL_FOR_SEAMS ? 1 : 0;
  for (const [layer, row] of rows.entries()) {
    const top = snap(TOP + layer * cellHeight);
    const bottom = snap(TOP + (layer + 1) * cellHeight);
    for (const [unit, value] of row.entries()) {
      const left = snap(LEFT + unit * cellWidth);
      const right = snap(LEFT + (unit + 1) * cellWidth);
      pen.fillStyle = scale.colour(scale.position(value));
      pen.fillRect(left, top, right - left - seam, bottom - top - seam);
    }
  }
}

// Returns how many cells apart the labels must be, for each to have its room.
function tickStep(cellSize, room) {
  return TICK_STEPS.find((step) => step * cellSize >= room) ?? 1000;
}

function drawAxes(pen, layers, { units, cellWidth, cellHeight }) {
  pen.textAlign = "left";
  pen.fillText("unit", LEFT, TITLE_Y);

  pen.textAlign = "center";
  const unitStep = tickStep(cellWidth, 48);
  const lastCentre = units * cellWidth - 8;
  for (let unit = unitStep; unit < units; unit += unitStep) {
    const centre = (unit + 0.5) * cellWidth;
    if (centre < lastCentre) pen.fillText(unit, LEFT + centre, TITLE_Y);
  }

  pen.textAlign = "right";
  const layerStep = tickStep(cellHeight, 26);
  for (let layer = 0; layer < layers; layer += layerStep) {
    pen.fillText(layer, LEFT - 7, TOP + (layer + 0.5) * cellHeight);
  }
}

function drawBars(pen, { title, values, marks = [] }, { width, barsWidth, cellHeight }) {
  const left = width - barsWidth;
  const limit = maxAbs([...values, ...marks]) || 1;
  const scale = (barsWidth - 2) / limit;
  pen.textAlign = "left";
  pen.fillText(title, left, TITLE_Y);
  pen.textAlign = "right";
  pen.fillText(brief(limit), width, TITLE_Y);

  useColour(pen, "--line");
  pen.fillRect(left - 1, TOP, 1, cellHeight * values.length);

  const margin = cellHeight > 3 ? Math.round(cellHeight * 0.22) : 0;
  const gap = margin > 1 ? 2 * margin : margin;
  useColour(pen, "--bar");
  for (const [layer, value] of values.entries()) {
    const top = TOP + layer * cellHeight + margin;
    pen.fillRect(left, top, value * scale, cellHeight - gap);
  }

  useColour(pen, "--ink");
  for (const [layer, mark] of marks.entries()) {
    const top = TOP + layer * cellHeight + margin / 2;
    pen.fillRect(left + mark * scale - 1, top, 2, cellHeight - margin);
  }
}
