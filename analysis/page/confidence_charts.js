// How far the model's confidence can be trusted: its calibration, and what each threshold gives.
import { along, shareAxis } from "./axes.js";
import { byId, element } from "./elements.js";
import { count, counted, interval, share } from "./format.js";
import { key, sampleOf } from "./parts.js";
import { Plot } from "./plot.js";
import { headingRow, tableRow } from "./tables.js";

const MIN_LABEL_GAP = 11; // In percent of the axis.

function showCalibration({ calibration, calibration_error, rows }) {
  const figure = byId("calibration");
  const x = shareAxis("Confidence", [0, 1]);
  const y = shareAxis("Accuracy", [0, 1]);
  const describe = (bin) => {
    const scores = `confidence ${share(bin.confidence)}, accuracy ${share(bin.accuracy)}`;
    return `${counted(bin.rows, "row")}: ${scores}`;
  };
  const plot = new Plot(figure, calibration.map(describe).join(". "), x, y);
  for (const bin of calibration) {
    plot.box("rows", [bin.low, bin.high], [0, bin.rows / rows], describe(bin));
  }
  const diagonal = [0, 1].map((end) => [end, end]);
  plot.line("ideal", diagonal);
  for (const bin of calibration) {
    const dot = plot.dot(bin.confidence, bin.accuracy, describe(bin));
    // A bin of few rows may lie far from the diagonal by chance.
    dot.style.scale = 0.5 + Math.log10(bin.rows) / 3;
  }
  figure.append(
    key(
      sampleOf("dot", "A bin's accuracy, larger with more rows"),
      sampleOf("rows", "Its share of the rows"),
      sampleOf("ideal", "Perfect calibration"),
    ),
  );
  byId("calibration-error").textContent = (100 * calibration_error).toFixed(2);
}

// Returns the thresholds by name, after one that all rows pass.
function namedThresholds({ thresholds, rows, accuracy, accuracy_interval }) {
  const all = { name: "any", rows, share: 1, accuracy, accuracy_interval };
  return [all, ...thresholds.map((each) => ({ ...each, name: each.threshold.toFixed(2) }))];
}

// Names the points from the highest threshold down, but for those that would overlap.
function labelThresholds(plot, thresholds) {
  let last = -Infinity;
  for (const each of thresholds.toReversed()) {
    const position = along(plot.x, each.share);
    if (position - last < MIN_LABEL_GAP) continue;
    plot.label("point-label", each.share, each.accuracy_interval[0], each.name);
    last = position;
  }
}

function showThresholdChart(thresholds) {
  const shares = thresholds.map((each) => each.share);
  const lowest = Math.min(...thresholds.map((each) => each.accuracy_interval[0]));
  const x = shareAxis("Coverage: the share of rows that pass", [...shares, 0.9]);
  // The margin leaves room for a label under the lowest point.
  const y = shareAxis("Their accuracy", [Math.max(0, lowest - (1 - lowest) / 8), 1]);
  const plot = new Plot(byId("coverage"), "Accuracy by coverage, as in the table", x, y);
  const points = thresholds.map((each) => [each.share, each.accuracy]);
  plot.line("series", points);
  for (const each of thresholds) {
    const ends = each.accuracy_interval.map((end) => [each.share, end]);
    plot.line("interval", ends);
    const title = `${each.name}: ${share(each.share)} pass, and ${share(each.accuracy)} are right`;
    plot.dot(each.share, each.accuracy, title);
  }
  labelThresholds(plot, thresholds);
}

function thresholdRow(each) {
  let scores = ["–", "–"];
  if (each.rows) scores = [share(each.accuracy), interval(each.accuracy_interval)];
  return tableRow(each.name, [count(each.rows), share(each.share), ...scores]);
}

export function showConfidenceCharts({ evaluation }) {
  showCalibration(evaluation);
  const thresholds = namedThresholds(evaluation);
  showThresholdChart(thresholds.filter((each) => each.rows));
  byId("thresholds").append(
    element("thead", {}, headingRow(["At least", "Rows", "Coverage", "Accuracy", "95% interval"])),
    element("tbody", {}, ...thresholds.map(thresholdRow)),
  );
}
