// Bar charts of what lesioning each layer does.
import { indexAxis, roundAxis, shareAxis } from "./axes.js";
import { byId, element } from "./elements.js";
import { fixed, scoredRows, share, signed } from "./format.js";
import { Plot } from "./plot.js";

// An axis spans at least this, so that rounding errors do not fill the chart.
const MIN_SPAN = 0.001;

function barChart(id, y, values, format) {
  const figure = element("figure", { id });
  const x = indexAxis("Layer", values.length);
  const plot = new Plot(figure, `${y.title}, as in the table`, x, y);
  const zero = [x.start, x.end].map((end) => [end, 0]);
  plot.line("zero", zero);
  const width = Math.min(0.8, values.length / 8);
  for (const [layer, value] of values.entries()) {
    const sides = [layer - width / 2, layer + width / 2];
    const title = `Layer ${layer}: ${format(value)}`;
    if (value < 0) plot.box("fall", sides, [value, 0], title);
    else if (value > 0) plot.box("rise", sides, [0, value], title);
  }
  return figure;
}

function lossChart(inspection) {
  const { layers, intact } = inspection;
  const changes = layers.map((layer) => layer.lesion.loss - intact.loss);
  const spanned = [0, ...changes.filter(Number.isFinite)];
  if (Math.max(...spanned) - Math.min(...spanned) < MIN_SPAN) spanned.push(MIN_SPAN);
  const title = `Change in loss, on ${scoredRows(inspection)}`;
  const y = roundAxis(title, spanned, (value, decimals) => signed(value.toFixed(decimals)));
  return barChart("loss-changes", y, changes, (value) => signed(fixed(value)));
}

function predictionChart({ layers }) {
  const changes = layers.map((layer) => layer.lesion.changed);
  const y = shareAxis("Predictions changed", [0, MIN_SPAN, ...changes]);
  return barChart("prediction-changes", y, changes, share);
}

export function showLesionCharts(inspection) {
  if (inspection.labelled) byId("lesions").append(lossChart(inspection));
  byId("lesions").append(predictionChart(inspection));
}
