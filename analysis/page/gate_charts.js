// The report's heatmaps, each by layer and unit.
import { gateScale, rangeScale, signedScale } from "./colours.js";
import { byId, element } from "./elements.js";
import { counted } from "./format.js";
import { Heatmap } from "./heatmap.js";

const absent = (text) => element("p", { className: "absent faint" }, text);

// Returns a function that shows other rows on the same scale.
function draw(id, description, { rows, scale, name }) {
  const heatmap = new Heatmap(byId(id), description);
  const height = Math.min(Math.max(rows.length * 4, 240), 400);
  const show = (shown) => heatmap.show({ rows: (rows = shown), scale, name, height });
  // Paper has its own width and colours, and printing does not wait for the heatmap to notice that.
  // The pages are counted by then, so this must not change any height.
  matchMedia("print").addEventListener("change", () => show(rows));
  show(rows);
  return show;
}

function showGates(layers) {
  const biases = layers.map((layer) => layer.gate_bias ?? []);
  if (biases.flat().length) draw("bias", "Gate bias", { rows: biases, scale: rangeScale(biases), name: "bias" });
  else byId("bias").append(absent("These gates have no bias."));
  draw("mean", "Mean gate", { rows: layers.map((layer) => layer.mean_gate), scale: gateScale, name: "mean T" });
}

function showSample(layers, { row, label, predicted }) {
  const labelled = label === null ? "" : `, labelled ${label}`;
  byId("sample-note").textContent = `T for row ${row}${labelled}, which the model calls ${predicted}.`;
  const [gates, outputs] = ["sample_gates", "sample_outputs"].map((key) => layers.map((layer) => layer[key]));
  draw("sample", "One sample's gates", { rows: gates, scale: gateScale, name: "T" });
  draw("outputs", "Block outputs", { rows: outputs, scale: signedScale(outputs), name: "y" });
}

// The choice is kept in the history entry. A browser that restored the menu by itself would not tell the picture.
function showRouting(classes, labelled) {
  const menu = byId("class");
  const name = ({ label, rows }) => `${labelled ? "" : "predicted "}${label} (${counted(rows, "row")})`;
  menu.append(...classes.map((one) => element("option", {}, name(one))));
  menu.selectedIndex = Math.max(classes.findIndex((one) => one.label === history.state?.routing), 0);
  const chosen = () => classes[menu.selectedIndex];
  const scale = signedScale(classes.flatMap((one) => one.routing)); // One for all, so that they compare.
  const show = draw("routing", "Routing by class", { rows: chosen().routing, scale, name: "difference" });
  menu.onchange = () => {
    show(chosen().routing);
    history.replaceState({ routing: chosen().label }, "");
  };
}

function showIdleUnits(layers) {
  const state = (layer, unit) => layer.saturated_units.includes(unit) - layer.shut_units.includes(unit);
  const states = layers.map((layer) => layer.mean_gate.map((_, unit) => state(layer, unit)));
  const scale = { ...signedScale([[1.5]]), ticks: ["-1 shut", "0 in use", "1 saturated"] };
  if (states.flat().some(Boolean)) draw("idle", "Shut and saturated units", { rows: states, scale, name: "state" });
  else byId("idle").append(absent("No unit is shut or saturated."));
}

export function showGateCharts({ layers, sample, classes, labelled }) {
  showGates(layers);
  showSample(layers, sample);
  showRouting(classes, labelled);
  showIdleUnits(layers);
}
