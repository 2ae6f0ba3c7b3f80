// The explorer's heatmap, made to fit a report: on paper too, and with a pixel for every unit.
import { element, maxAbs } from "./elements.js";
import { Heatmap } from "./heatmap.js";

const MAX_NARROW_UNITS = 300;

export const printing = matchMedia("print");

export const mapHeight = (layers) => Math.min(Math.max(4 * layers, 240), 400);

export const widest = (rows) => maxAbs(rows.map((row) => row.length));

export const isWide = (rows) => widest(rows) > MAX_NARROW_UNITS;

// Returns a function that shows other rows on the same scale.
export function drawUnitMap(figure, description, { rows, scale, name }) {
  const inner = element("div", { className: "unit-map" });
  inner.style.setProperty("--units", widest(rows));
  figure.classList.add("sideways");
  figure.append(inner);
  const heatmap = new Heatmap(inner, description);
  const height = mapHeight(rows.length);
  let shown = rows;
  const draw = () => heatmap.show({ rows: shown, scale, name, height });
  // Paper has its own width and colours, and printing does not wait for the heatmap to notice that.
  // The pages are counted by then, so this must not change any height.
  printing.addEventListener("change", draw);
  draw();
  return (others) => {
    shown = others;
    draw();
  };
}
