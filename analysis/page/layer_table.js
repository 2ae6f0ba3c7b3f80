// The table of all layers.
import { byId, element, mean } from "./elements.js";
import { count, fixed, scoredRows, share } from "./format.js";
import { faint, userText } from "./parts.js";
import { column, showSortable, tableRow } from "./tables.js";

function layerName(index, layer) {
  const number = element("span", { className: "number" }, count(index));
  return element("span", {}, number, " ", faint(userText(layer.name)));
}

const COLUMNS = [
  column("Layer", (layer) => layer.index, layerName, "ascending"),
  column("Mean gate", (layer) => mean(layer.mean_gate), fixed),
  column("Shut", (layer) => layer.shut_units.length, count),
  column("Saturated", (layer) => layer.saturated_units.length, count),
  column("Rank", (layer) => layer.rank, count, "ascending"),
  column("Changed", (layer) => layer.lesion.changed, share),
];
const SCORE_COLUMNS = [
  column("Loss", (layer) => Number(layer.lesion.loss), fixed),
  column("Accuracy", (layer) => layer.lesion.accuracy, share, "ascending"),
];

function intactRow({ loss, accuracy }) {
  const blanks = COLUMNS.slice(1).map(() => "");
  return tableRow("No lesion", [...blanks, fixed(loss), share(accuracy)]);
}

export function showLayerTable(inspection) {
  const table = byId("layers");
  const layers = inspection.layers.map((layer, index) => {
    return { ...layer, index, rank: inspection.ranking.indexOf(index) + 1 };
  });
  if (!inspection.labelled) {
    showSortable(table, layers, COLUMNS, 0);
    return;
  }
  showSortable(table, layers, [...COLUMNS, ...SCORE_COLUMNS], 0);
  table.tHead.append(intactRow(inspection.intact));
  byId("layers-note").textContent = `Loss and accuracy are of ${scoredRows(inspection)}.`;
}
