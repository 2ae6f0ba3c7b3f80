// A chart with two labelled axes. Its marks are placed in percent, so it fits any screen or paper.
import { along } from "./axes.js";
import { element } from "./elements.js";

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

export class Plot {
  constructor(figure, description, x, y) {
    this.x = x;
    this.y = y;
    this.area = element("div", { className: "area", role: "img", ariaLabel: description });
    const yTitle = element("p", { className: "y-title" }, y.title);
    const xTitle = element("p", { className: "x-title" }, x.title);
    figure.append(element("div", { className: "chart" }, yTitle, this.area, xTitle));
    for (const { value, text } of x.ticks) this.label("x-tick", value, y.start, text);
    for (const { value, text } of y.ticks) this.label("y-tick", x.start, value, text);
  }

  // Adds an element whose bottom left corner is at a point.
  #mark(className, x, y) {
    const mark = element("i", { className });
    mark.style.left = `${along(this.x, x)}%`;
    mark.style.bottom = `${along(this.y, y)}%`;
    this.area.append(mark);
    return mark;
  }

  label(kind, x, y, text) {
    this.#mark(kind, x, y).append(element("span", {}, text));
  }

  dot(x, y, title) {
    const dot = this.#mark("dot", x, y);
    dot.title = title;
    return dot;
  }

  // Each of `xs` and `ys` has the two ends of a side, in the order of its axis.
  box(kind, xs, ys, title) {
    const box = this.#mark(`box ${kind}`, xs[0], ys[0]);
    box.style.width = `${along(this.x, xs[1]) - along(this.x, xs[0])}%`;
    box.style.height = `${along(this.y, ys[1]) - along(this.y, ys[0])}%`;
    box.title = title;
  }

  // Each point is an array of x and y.
  line(kind, points) {
    const placed = points.map(([x, y]) => `${along(this.x, x)},${100 - along(this.y, y)}`);
    const drawing = svgElement("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
    drawing.append(svgElement("polyline", { class: kind, points: placed.join(" ") }));
    this.area.append(drawing);
  }
}
