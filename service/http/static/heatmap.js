// A layer-by-unit heatmap, with the first layer at the top, and optionally a bar beside each layer.
import { darkMode } from "./colours.js";
import { brief, element, maxAbs } from "./elements.js";

const [AXIS, TOP, GAP] = [30, 20, 14];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const HINT = "Point at a cell, or use the arrow keys, to read it.";

export class Heatmap {
  constructor(figure, description) {
    this.canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: `${description}. ${HINT}` });
    this.cursor = element("div", { className: "cursor", hidden: true });
    this.tip = element("div", { className: "tip", hidden: true, ariaHidden: "true" });
    this.readout = element("p", { className: "readout", ariaLive: "polite" }, HINT);
    this.legend = element("div", { className: "legend" });
    this.plot = element("div", { className: "plot" }, this.canvas, this.cursor, this.tip);
    figure.append(this.plot, this.legend, this.readout);

    this.canvas.onpointermove = this.canvas.onpointerdown = (event) => this.#point(event);
    this.canvas.addEventListener("keydown", (event) => this.#step(event));
    this.canvas.addEventListener("focus", () => this.#select(this.cell ?? [0, 0]));
    for (const type of ["pointerleave", "blur"]) {
      this.canvas.addEventListener(type, () => (this.cursor.hidden = this.tip.hidden = true));
    }
    const redrawIfResized = () => this.width !== figure.clientWidth && requestAnimationFrame(() => this.#draw());
    new ResizeObserver(redrawIfResized).observe(figure);
    darkMode.addEventListener("change", () => this.#draw());
  }

  // `rows` holds an array a layer. `bars` is {title, values, marks, describe(layer)}.
  // Marks are optional, and no value or mark is negative.
  show({ rows, scale, name, bars, height = 520 }) {
    Object.assign(this, { rows, scale, name, bars, height });
    this.#draw();
    if (this.cell) this.#read(this.cell);
  }

  #draw() {
    const { rows, scale, canvas } = this;
    if (!rows || !(this.width = this.plot.clientWidth)) return;
    const units = maxAbs(rows.map((row) => row.length));
    const side = this.bars ? Math.min(Math.max(this.width * 0.22, 84), 190) : 0;
    this.cellWidth = (this.width - AXIS - (side && side + GAP)) / units;
    this.cellHeight = Math.min(Math.max(Math.round(this.height / rows.length), 2), 44);
    const height = TOP + this.cellHeight * rows.length + 4;
    const ratio = devicePixelRatio;
    Object.assign(canvas, { width: Math.round(this.width * ratio), height: Math.round(height * ratio) });
    canvas.style.height = `${height}px`;

    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    const snap = (length) => Math.round(length * ratio) / ratio; // Otherwise seams show between the cells.
    const seam = Math.min(this.cellWidth, this.cellHeight) >= 10 ? 1 : 0;
    rows.forEach((row, layer) =>
      row.forEach((value, unit) => {
        const [left, right] = [unit, unit + 1].map((edge) => snap(AXIS + edge * this.cellWidth));
        const [top, bottom] = [layer, layer + 1].map((edge) => snap(TOP + edge * this.cellHeight));
        pen.fillStyle = scale.colour(scale.position(value));
        pen.fillRect(left, top, right - left - seam, bottom - top - seam);
      }),
    );
    const theme = (name) => getComputedStyle(canvas).getPropertyValue(name);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", fillStyle: theme("--faint") });
    this.#drawAxes(pen, units);
    if (side) this.#drawBars(pen, this.width - side, side, theme);
    this.#drawLegend();
  }

  #drawAxes(pen, units) {
    const every = (size, room) => [1, 2, 5, 10, 20, 50, 100, 200, 500].find((n) => n * size >= room) ?? 1000;
    pen.fillText("unit", AXIS, 9);
    pen.textAlign = "center";
    const step = every(this.cellWidth, 48);
    for (let unit = step; (unit + 0.5) * this.cellWidth < units * this.cellWidth - 8; unit += step) {
      pen.fillText(unit, AXIS + (unit + 0.5) * this.cellWidth, 9);
    }
    pen.textAlign = "right";
    for (let layer = 0; layer < this.rows.length; layer += every(this.cellHeight, 26)) {
      pen.fillText(layer, AXIS - 7, TOP + (layer + 0.5) * this.cellHeight);
    }
  }

  #drawBars(pen, left, width, theme) {
    const { title, values, marks = [] } = this.bars;
    const limit = maxAbs([...values, ...marks]) || 1;
    const length = (value) => (value / limit) * (width - 2);
    pen.fillText(brief(limit), left + width, 9);
    pen.textAlign = "left";
    pen.fillText(title, left, 9);
    const margin = this.cellHeight > 3 ? Math.max(1, Math.round(this.cellHeight * 0.22)) : 0;
    const fill = (colour, x, y, w, h) => Object.assign(pen, { fillStyle: theme(colour) }).fillRect(x, y, w, h);
    fill("--line", left - 1, TOP, 1, this.cellHeight * values.length);
    values.forEach((value, layer) => {
      const top = TOP + layer * this.cellHeight;
      fill("--bar", left, top + margin, length(value), this.cellHeight - (margin > 1 ? 2 * margin : margin));
      if (marks.length) fill("--ink", left + length(marks[layer]) - 1, top + margin / 2, 2, this.cellHeight - margin);
    });
  }

  #drawLegend() {
    const ramp = element("div", { className: "ramp" });
    const stops = Array.from({ length: 9 }, (_, n) => this.scale.colour(n / 8));
    ramp.style.background = `linear-gradient(to right, ${stops})`;
    const ticks = element("div", { className: "ticks" }, ...this.scale.ticks.map((tick) => element("span", {}, tick)));
    this.legend.replaceChildren(ramp, ticks);
  }

  #point({ offsetX, offsetY }) {
    if (this.rows) this.#select([(offsetY - TOP) / this.cellHeight, (offsetX - AXIS) / this.cellWidth].map(Math.floor));
  }

  #step(event) {
    if (!MOVES[event.key] || !this.cell) return;
    event.preventDefault();
    this.#select(this.cell.map((index, axis) => index + MOVES[event.key][axis] * (event.shiftKey ? 10 : 1)));
  }

  #select(cell) {
    if (!this.rows) return;
    this.#read(cell);
    const [layer, unit] = this.cell;
    const [left, top] = [AXIS + unit * this.cellWidth, TOP + layer * this.cellHeight];
    this.cursor.hidden = this.tip.hidden = false;
    const pixels = (lengths) => Object.fromEntries(Object.entries(lengths).map(([key, n]) => [key, `${n}px`]));
    Object.assign(this.cursor.style, pixels({ left, top, width: this.cellWidth, height: this.cellHeight }));
    const tipLeft = Math.min(Math.max(left - this.tip.offsetWidth / 2, 0), this.width - this.tip.offsetWidth);
    Object.assign(this.tip.style, pixels({ left: tipLeft, top: top - this.tip.offsetHeight - 6 }));
  }

  #read([layer, unit]) {
    const within = (index, count) => Math.max(Math.min(index, count - 1), 0);
    layer = within(layer, this.rows.length);
    unit = within(unit, this.rows[layer].length);
    this.cell = [layer, unit];
    const value = this.rows[layer][unit]?.toFixed(4) ?? "none";
    this.tip.textContent = `Layer ${layer}, unit ${unit}: ${this.name} ${value}`;
    this.readout.textContent = [this.tip.textContent, this.bars?.describe(layer)].filter(Boolean).join(". ");
  }
}
