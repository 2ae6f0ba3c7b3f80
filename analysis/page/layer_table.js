// The table of all layers, which sorts by any column.
import { byId, element, mean } from "./elements.js";
import { count, fixed, share } from "./format.js";

// `first` is the order that one press gives, which puts the layers that stand out at the top.
function columnsOf({ ranking, labelled }) {
  const column = (title, value, format, first = "descending") => ({ title, value, format, first });
  const scores = [
    column("Loss", ({ lesion }) => Number(lesion.loss), fixed),
    column("Accuracy", ({ lesion }) => lesion.accuracy, share, "ascending"),
  ];
  return [
    column("Layer", ({ index }) => index, count, "ascending"),
    column("Mean gate", ({ mean_gate }) => mean(mean_gate), fixed),
    column("Shut", ({ shut_units }) => shut_units.length, count),
    column("Saturated", ({ saturated_units }) => saturated_units.length, count),
    column("Rank", ({ index }) => ranking.indexOf(index) + 1, count, "ascending"),
    column("Changed", ({ lesion }) => lesion.changed, share),
    ...(labelled ? scores : []),
  ];
}

function tableRow(heading, cells) {
  const data = cells.map((cell) => element("td", {}, cell));
  return element("tr", {}, element("th", { scope: "row" }, ...heading), ...data);
}

function layerRow(layer, columns) {
  const [number, ...cells] = columns.map(({ value, format }) => format(value(layer)));
  const name = element("bdi", { className: "faint" }, layer.name);
  return tableRow([element("span", { className: "number" }, number), " ", name], cells);
}

function intactRow({ loss, accuracy }, columns) {
  return tableRow(["No lesion"], [...Array(columns.length - 3).fill(""), fixed(loss), share(accuracy)]);
}

export function showLayerTable(inspection) {
  const columns = columnsOf(inspection);
  const layers = inspection.layers.map((layer, index) => ({ ...layer, index }));
  const body = element("tbody");
  const headings = columns.map((column) => {
    const button = element("button", { type: "button", onclick: () => sortBy(column) }, column.title);
    return element("th", { scope: "col" }, button);
  });

  function sortBy(column) {
    const heading = headings[columns.indexOf(column)];
    const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? column.first;
    for (const each of headings) each.ariaSort = each === heading ? order : null;
    const sign = order === "ascending" ? 1 : -1;
    const sorted = layers.toSorted((a, b) => sign * (column.value(a) - column.value(b)));
    body.replaceChildren(...sorted.map((layer) => layerRow(layer, columns)));
  }

  const intact = inspection.labelled ? [intactRow(inspection.intact, columns)] : [];
  byId("layers").append(element("thead", {}, element("tr", {}, ...headings), ...intact), body);
  sortBy(columns[0]);
}
