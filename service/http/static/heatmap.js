// A layer-by-unit heatmap, with the first layer at the top, and optionally a bar beside each layer.
import { darkMode } from "./colours.js";
import { clamp, element } from "./elements.js";
import { drawHeatmap, layOut, LEFT, TOP } from "./heatmap_drawing.js";

const MOVES = {
  ArrowUp: { down: -1, across: 0 },
  ArrowDown: { down: 1, across: 0 },
  ArrowLeft: { down: 0, across: -1 },
  ArrowRight: { down: 0, across: 1 },
};
const HINT = "Point at a cell, or use the arrow keys, to read it.";
const RAMP_STOPS = 9;

export class Heatmap {
  #content = null;
  #layout = null;
  #cell = null;

  constructor(figure, description) {
    const ariaLabel = `${description}. ${HINT}`;
    this.canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel });
    this.cursor = element("div", { className: "cursor", hidden: true });
    this.tip = element("div", { className: "tip", hidden: true, ariaHidden: "true" });
    this.readout = element("p", { className: "readout", ariaLive: "polite" }, HINT);
    this.legend = element("div", { className: "legend" });
    this.plot = element("div", { className: "plot" }, this.canvas, this.cursor, this.tip);
    figure.append(this.plot, this.legend, this.readout);

    this.canvas.onpointermove = (event) => this.#point(event);
    this.canvas.onpointerdown = (event) => this.#point(event);
    this.canvas.onpointerleave = () => this.#hideCursor();
    this.canvas.onkeydown = (event) => this.#step(event);
    this.canvas.onfocus = () => this.#select(this.#cell ?? { layer: 0, unit: 0 });
    this.canvas.onblur = () => this.#hideCursor();
    new ResizeObserver(() => this.#redrawIfResized()).observe(figure);
    darkMode.addEventListener("change", () => this.#draw());
  }

  // `rows` holds an array a layer. `bars` is {title, values, marks, describe(layer)}.
  // Marks are optional, and no value or mark is negative.
  show({ rows, scale, name, bars, height = 520 }) {
    this.#content = { rows, scale, name, bars, height };
    this.#draw();
    if (this.#cell) this.#read(this.#cell);
  }

  #redrawIfResized() {
    if (this.#layout?.width === this.plot.clientWidth) return;
    requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    if (!this.#content) return;
    const width = this.plot.clientWidth;
    this.#layout = layOut(this.#content, width);
    if (!width) return;
    drawHeatmap(this.canvas, this.#content, this.#layout);
    this.legend.replaceChildren(...legend(this.#content.scale));
  }

  #point({ offsetX, offsetY }) {
    if (!this.#content) return;
    const layer = Math.floor((offsetY - TOP) / this.#layout.cellHeight);
    const unit = Math.floor((offsetX - LEFT) / this.#layout.cellWidth);
    this.#select({ layer, unit });
  }

  #step(event) {
    const move = MOVES[event.key];
    if (!move || !this.#cell) return;
    event.preventDefault();
    const distance = event.shiftKey ? 10 : 1;
    const layer = this.#cell.layer + move.down * distance;
    const unit = this.#cell.unit + move.across * distance;
    this.#select({ layer, unit });
  }

  #select(cell) {
    if (!this.#content) return;
    this.#read(cell);
    const { width, cellWidth, cellHeight } = this.#layout;
    const left = LEFT + this.#cell.unit * cellWidth;
    const top = TOP + this.#cell.layer * cellHeight;
    this.cursor.hidden = false;
    place(this.cursor, { left, top, width: cellWidth, height: cellHeight });

    this.tip.hidden = false;
    const tipWidth = this.tip.offsetWidth;
    const tipLeft = clamp(left - tipWidth / 2, 0, width - tipWidth);
    place(this.tip, { left: tipLeft, top: top - this.tip.offsetHeight - 6 });
  }

  #hideCursor() {
    this.cursor.hidden = true;
    this.tip.hidden = true;
  }

  #read(cell) {
    const { rows, name, bars } = this.#content;
    const layer = clamp(cell.layer, 0, rows.length - 1);
    const unit = clamp(cell.unit, 0, rows[layer].length - 1);
    this.#cell = { layer, unit };
    const value = rows[layer][unit]?.toFixed(4) ?? "none";
    const text = `Layer ${layer}, unit ${unit}: ${name} ${value}`;
    this.tip.textContent = text;
    this.readout.textContent = bars ? `${text}. ${bars.describe(layer)}` : text;
  }
}

function place(node, lengths) {
  for (const [property, length] of Object.entries(lengths)) {
    node.style[property] = `${length}px`;
  }
}

function legend(scale) {
  const stops = Array.from({ length: RAMP_STOPS }, (_, n) => scale.colour(n / (RAMP_STOPS - 1)));
  const ramp = element("div", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${stops})`;
  const ticks = scale.ticks.map((tick) => element("span", {}, tick));
  return [ramp, element("div", { className: "ticks" }, ...ticks)];
}
