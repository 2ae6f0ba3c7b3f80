// Draws an inspection. It is joined to the explorer's modules, in one script inside the report.
import { gateScale, rangeScale, signedScale } from "./colours.js";
import { byId, element, mean, percent } from "./elements.js";
import { Heatmap } from "./heatmap.js";

const found = JSON.parse(byId("inspection").textContent);
const { layers, intact, sample } = found;
const each = (key) => layers.map((layer) => layer[key]);
const total = (key) => each(key).reduce((sum, units) => sum + units.length, 0);
const count = (number) => number.toLocaleString("en");
const fixed = (number) => (typeof number === "number" ? number.toFixed(4) : (number ?? ""));
const height = Math.min(Math.max(layers.length * 4, 240), 400);

function draw(id, description, shown) {
  const heatmap = new Heatmap(byId(id), description);
  heatmap.show({ height, ...shown });
  return heatmap;
}

function showSummary() {
  const facts = [found.data, `${count(found.rows)} rows`, ...(found.labelled ? [] : ["No labels"])];
  byId("facts").append(...facts.map((fact) => element("li", {}, fact)));
  byId("warnings").append(...found.warnings.map((warning) => element("li", {}, warning)));
  const slight = layers.filter((layer) => layer.lesion.changed < 0.01).length;
  const figures = [
    ...(found.labelled ? [[percent(intact.accuracy, 2), `accuracy, at a loss of ${fixed(intact.loss)}`]] : []),
    [mean(each("mean_gate").flat()).toFixed(3), `mean gate, over ${count(total("mean_gate"))} units`],
    [`${count(total("shut_units"))} / ${count(total("saturated_units"))}`, "units are shut / saturated"],
    [`${slight} of ${layers.length}`, "layers change under 1% of predictions if lesioned"],
  ];
  for (const [figure, caption] of figures) {
    const parts = [element("strong", {}, figure), element("span", { className: "faint" }, caption)];
    byId("figures").append(element("p", { className: "card" }, ...parts));
  }
}

function showWords() {
  const word = ({ token, gate, count: times }) =>
    element("span", { title: `${count(times)} times` }, element("bdi", {}, token), " ", element("span", { className: "faint" }, gate.toFixed(3)));
  const list = (title, words) => [element("dt", { className: "faint" }, title), element("dd", {}, ...words.map(word))];
  layers.forEach(({ opening_words: opening, shutting_words: shutting }, n) => {
    if (!opening.length) return;
    const lists = [...list(`Open layer ${n}`, opening), ...list(`Shut layer ${n}`, shutting)];
    byId("words").append(element("dl", { className: "words" }, ...lists));
    byId("words").hidden = false;
  });
}

function showHeatmaps() {
  const biases = each("gate_bias").map((bias) => bias ?? []);
  if (biases.flat().length) draw("bias", "Gate bias", { rows: biases, scale: rangeScale(biases), name: "bias" });
  else byId("bias").append("These gates have no bias.");
  draw("mean", "Mean gate", { rows: each("mean_gate"), scale: gateScale, name: "mean T" });
  const labelled = sample.label === null ? "" : `, labelled ${sample.label}`;
  byId("sample-note").textContent = `T for row ${sample.row}${labelled}, which the model calls ${sample.predicted}.`;
  draw("sample", "One sample's gates", { rows: each("sample_gates"), scale: gateScale, name: "T" });
  const outputs = each("sample_outputs");
  draw("outputs", "Block outputs", { rows: outputs, scale: signedScale(outputs), name: "y" });

  const state = (layer, unit) => layer.saturated_units.includes(unit) - layer.shut_units.includes(unit);
  const states = layers.map((layer) => layer.mean_gate.map((_, unit) => state(layer, unit)));
  const scale = { ...signedScale([[1.5]]), ticks: ["-1 shut", "0 in use", "1 saturated"] };
  draw("idle", "Shut and saturated units", { rows: states, scale, name: "state" });
}

function showRouting() {
  const scale = signedScale(found.classes.flatMap((one) => one.routing)); // One for all, so that they compare.
  const shown = (n) => ({ rows: found.classes[n].routing, scale, name: "difference", height });
  const heatmap = draw("routing", "Routing by class", shown(0));
  const kind = found.labelled ? "" : "predicted ";
  byId("class").append(...found.classes.map((one) => element("option", {}, `${kind}${one.label} (${count(one.rows)} rows)`)));
  byId("class").onchange = (event) => heatmap.show(shown(event.target.selectedIndex));
}

function columnChart(title, values, format) {
  const most = Math.max(...values, 1e-12);
  const columns = values.map((value, layer) => {
    const bar = element("i");
    bar.style.height = `${(100 * Math.max(value, 0)) / most}%`;
    return element("span", { title: `Layer ${layer}: ${format(value)}` }, bar);
  });
  const ends = (...texts) => element("p", { className: "row apart faint" }, ...texts.map((text) => element("span", {}, text)));
  const chart = element("div", { className: "columns", role: "img", ariaLabel: `${title}, as in the table` }, ...columns);
  return element("figure", {}, ends(title, `at most ${format(most)}`), chart, ends("layer 0", `layer ${values.length - 1}`));
}

function showLesions() {
  const lesions = each("lesion");
  const changed = columnChart("Predictions changed", lesions.map((lesion) => lesion.changed), (n) => percent(n, 2));
  const rises = lesions.map((lesion) => Number(lesion.loss) - intact.loss);
  byId("lesions").append(...(found.labelled ? [columnChart("Rise in loss", rises, fixed)] : []), changed);

  const scores = ({ loss, accuracy }) => (found.labelled ? [fixed(loss), percent(accuracy, 2)] : []);
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  byId("layers").append(
    row("th", ["Layer", "Name", "Mean gate", "Shut", "Saturated", "Changed", ...(found.labelled ? ["Loss", "Accuracy"] : [])]),
    row("td", ["none", "the whole model", "", "", "", "", ...scores(intact)]),
    ...layers.map(({ name, mean_gate, shut_units, saturated_units, lesion }, n) => {
      const units = [fixed(mean(mean_gate)), shut_units.length, saturated_units.length];
      return row("td", [n, name, ...units, percent(lesion.changed, 2), ...scores(lesion)]);
    }),
  );
}

showSummary();
showWords();
showHeatmaps();
showRouting();
showLesions();
