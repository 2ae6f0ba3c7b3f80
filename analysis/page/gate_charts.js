// The heatmaps of all rows and of one, each by layer and unit.
import { gateScale, rangeScale, signedScale } from "./colours.js";
import { byId } from "./elements.js";
import { absent } from "./parts.js";
import { drawUnitMap, isWide, widest } from "./unit_map.js";

// With words at its ends, a phone has no room for the ticks that show the square root.
const GATE_SCALE = { ...gateScale, ticks: ["0", "0.06", "0.25", "0.56", "1"] };

function showBiases(layers) {
  const rows = layers.map((layer) => layer.gate_bias ?? []);
  if (!widest(rows)) {
    byId("bias").append(absent("These gates have no bias."));
    return;
  }
  drawUnitMap(byId("bias"), "Gate bias", { rows, scale: rangeScale(rows), name: "bias" });
}

function showMeans(layers) {
  const rows = layers.map((layer) => layer.mean_gate);
  byId("gate-maps").classList.toggle("wide", isWide(rows));
  drawUnitMap(byId("mean"), "Mean gate", { rows, scale: GATE_SCALE, name: "mean T" });
}

function showSample(layers, { row, label, predicted }) {
  let subject = `row ${row}`;
  if (label !== null) subject += `, labelled ${label}`;
  byId("sample-note").textContent = `T for ${subject}, which the model calls ${predicted}.`;
  const gates = layers.map((layer) => layer.sample_gates);
  drawUnitMap(byId("sample"), "One sample's gates", { rows: gates, scale: GATE_SCALE, name: "T" });
  const outputs = layers.map((layer) => layer.sample_outputs);
  const scale = signedScale(outputs);
  drawUnitMap(byId("outputs"), "Block outputs", { rows: outputs, scale, name: "y" });
}

export function showGateCharts({ layers, sample }) {
  showMeans(layers);
  showBiases(layers);
  showSample(layers, sample);
}
