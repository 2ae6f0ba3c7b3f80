// Marks the shut and the saturated units. A mark has a least width, so none vanishes.
import { indexAxis, reversed } from "./axes.js";
import { byId, element } from "./elements.js";
import { absent, key, sampleOf } from "./parts.js";
import { Plot } from "./plot.js";
import { mapHeight, widest } from "./unit_map.js";

// A saturated unit's mark is the shorter, so that it cannot hide a shut neighbour's.
const KINDS = [
  { name: "shut", unitsOf: (layer) => layer.shut_units, height: 1 },
  { name: "saturated", unitsOf: (layer) => layer.saturated_units, height: 0.6 },
];

// Groups rising numbers into runs, each with a `first` and a `last`.
function runsOf(units) {
  const runs = [];
  for (const unit of units) {
    const run = runs.at(-1);
    if (run?.last === unit - 1) run.last = unit;
    else runs.push({ first: unit, last: unit });
  }
  return runs;
}

const runText = ({ first, last }) => (first === last ? `${first}` : `${first}–${last}`);

function markUnits(plot, layers, { name, unitsOf, height }) {
  for (const [index, layer] of layers.entries()) {
    const bottomAndTop = [index + height / 2, index - height / 2];
    for (const run of runsOf(unitsOf(layer))) {
      const sides = [run.first - 0.5, run.last + 0.5];
      plot.box(name, sides, bottomAndTop, `Layer ${index}, ${name}: ${runText(run)}`);
    }
  }
}

function unitList(layers) {
  const list = element("ul");
  for (const [index, layer] of layers.entries()) {
    for (const { name, unitsOf } of KINDS) {
      const runs = runsOf(unitsOf(layer)).map(runText);
      if (!runs.length) continue;
      list.append(element("li", {}, `Layer ${index}, ${name}: ${runs.join(", ")}`));
    }
  }
  const summary = element("summary", {}, "List them");
  return element("details", { className: "faint screen-only" }, summary, list);
}

export function showIdleUnits({ layers }) {
  const figure = byId("idle");
  if (!layers.some((layer) => layer.shut_units.length || layer.saturated_units.length)) {
    figure.append(absent("No unit is shut or saturated."));
    return;
  }
  const x = indexAxis("Unit", widest(layers.map((layer) => layer.mean_gate)));
  const y = reversed(indexAxis("Layer", layers.length));
  const plot = new Plot(figure, "Shut and saturated units, as in the list", x, y);
  plot.area.style.height = `${Math.min(mapHeight(layers.length), 44 * layers.length)}px`;
  for (const kind of KINDS) markUnits(plot, layers, kind);
  figure.append(key(...KINDS.map(({ name }) => sampleOf(name, name))), unitList(layers));
}
