// The top of the report: what was inspected, its totals, and its warnings.
import { byId, element, mean } from "./elements.js";
import { count, counted, fixed, interval, scoredRows, share } from "./format.js";
import { faint } from "./parts.js";

const SMALL_CHANGE = 0.01;

const listItem = (text) => element("li", {}, text);

function facts({ data_name, rows, total_rows, sampled, evaluation }) {
  let used = counted(total_rows, "row");
  if (rows < total_rows) used = `${count(rows)} of ${used}`;
  if (sampled) used += ", picked at random";
  const all = [data_name, used];
  if (!evaluation) all.push("No labels");
  else if (evaluation.rows < rows) all.push(`${count(evaluation.rows)} with a label`);
  return all;
}

function total(figure, ...captions) {
  const lines = captions.map((caption) => faint(caption));
  return element("p", { className: "card" }, element("strong", {}, figure), ...lines);
}

function accuracyTotal(inspection) {
  const { accuracy, accuracy_interval, log_loss } = inspection.evaluation;
  return total(
    share(accuracy),
    `accuracy on ${scoredRows(inspection)}`,
    `95% interval ${interval(accuracy_interval)}`,
    `loss ${fixed(log_loss)}`,
  );
}

function gateTotals({ layers }) {
  const gates = layers.flatMap((layer) => layer.mean_gate);
  const shut = layers.flatMap((layer) => layer.shut_units);
  const saturated = layers.flatMap((layer) => layer.saturated_units);
  const slight = layers.filter((layer) => layer.lesion.changed < SMALL_CHANGE);
  return [
    total(mean(gates).toFixed(3), `mean gate, over ${counted(gates.length, "unit")}`),
    total(`${count(shut.length)} / ${count(saturated.length)}`, "units are shut / saturated"),
    total(
      `${slight.length} of ${layers.length}`,
      "layers change under 1% of predictions if lesioned",
    ),
  ];
}

export function showSummary(inspection) {
  byId("facts").append(...facts(inspection).map(listItem));
  if (inspection.labelled) byId("figures").append(accuracyTotal(inspection));
  byId("figures").append(...gateTotals(inspection));
  byId("warnings").append(...inspection.warnings.map(listItem));
}
