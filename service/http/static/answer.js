// Shows an answer, which is a prediction with its `input`, its `model` and the reply's `warnings`.
import { inPageWords } from "./api.js";
import { gateScale, signedScale } from "./colours.js";
import { curlLine, curlNote } from "./curl.js";
import { byId, element, mean, percent } from "./elements.js";
import { gateMaps } from "./gate_maps.js";
import { Heatmap } from "./heatmap.js";
import { sentences } from "./sentence.js";
import { taggedWords } from "./tags.js";

const MAX_CLASSES = 5;
const UNUSUAL = "This input is unusual: it is unlike the model's data, so the prediction may well be wrong.";
const heatmap = new Heatmap(byId("gates"), "The transform gate of every unit, by layer");

// Either may be null. Both are from one model.
export function showAnswer(answer, pinned) {
  byId("answer").hidden = !answer;
  byId("nothing").hidden = Boolean(answer);
  if (!answer) return;
  const { input, model } = answer;
  showPrediction(answer);
  showFigures("words", "sentences", sentences(answer));
  showFigures("positions", "maps", gateMaps(answer, input.picture));
  byId("pin").textContent = pinned ? "Unpin" : "Pin to compare";
  const changes = pinned && answer.gates.map((row, layer) => row.map((gate, unit) => gate - pinned.gates[layer][unit]));
  if (changes?.flat().some(Boolean)) showChanges(changes, answer, pinned);
  else showGates(answer, Boolean(pinned));
  byId("curl").textContent = curlLine(model.name, input.instance);
  byId("curl-note").textContent = curlNote(input.instance);
}

function showPrediction(answer) {
  const { labels, unusual, warnings, input } = answer;
  const isTagger = Boolean(labels);
  byId("prediction").classList.toggle("prediction", !isTagger);
  byId("label").hidden = byId("classes").hidden = isTagger;
  byId("tags").hidden = !isTagger;
  if (isTagger) byId("tags").replaceChildren(...taggedWords(answer));
  else showClasses(answer);
  byId("unusual").hidden = !unusual;
  const doubts = [...(unusual ? [UNUSUAL] : []), ...warnings.map((warning) => inPageWords(warning, input.subject))];
  byId("warnings").replaceChildren(...doubts.map((doubt) => element("li", {}, doubt)));
}

function showClasses({ label, probabilities, model }) {
  byId("label").textContent = label;
  byId("label").classList.toggle("long", label.length > 4);
  const ranked = model.labels.map((name, n) => [name, probabilities[n]]).sort((a, b) => b[1] - a[1]);
  byId("classes").replaceChildren(
    ...ranked.slice(0, MAX_CLASSES).map(([name, value]) => {
      const bar = element("span", { className: "share" });
      bar.style.setProperty("--share", percent(value));
      return element("li", {}, element("span", { title: name }, name), bar, element("span", {}, percent(value)));
    }),
  );
}

function showFigures(sectionId, listId, figures) {
  byId(listId).replaceChildren(...figures);
  byId(sectionId).hidden = !figures.length;
}

function showGates({ gates, gate_means: values, model }, isPinned) {
  // An export with no real rows measured no usual means.
  const marks = model.layers.flatMap((layer) => layer.mean_gate ?? []);
  const ticks = marks.length ? ", and ticks their usual means" : "";
  byId("gates-title").textContent = "Gates";
  byId("gates-note").textContent = isPinned
    ? "Pinned. Now change the input, to see which gates move."
    : `A row for each layer. Bars are the layers' means${ticks}.`;
  const usually = (n) => (marks.length ? `, usually ${marks[n].toFixed(4)}` : "");
  const describe = (n) => `Layer mean ${values[n].toFixed(4)}${usually(n)}`;
  heatmap.show({ rows: gates, scale: gateScale, name: "T", bars: { title: "mean", values, marks, describe } });
}

function showChanges(rows, answer, pinned) {
  const label = pinned.labels ? "" : ` (${pinned.label})`;
  byId("gates-title").textContent = "Gates, minus the pinned input's";
  byId("gates-note").textContent =
    `Orange units transform more than they did for the pinned input${label}, and blue ones less. ` +
    "Bars are the mean size of each layer's changes.";
  const values = rows.map((row) => mean(row.map(Math.abs)));
  const describe = (n) =>
    `Mean change ${values[n].toFixed(4)}. ` +
    `Layer mean ${answer.gate_means[n].toFixed(4)}, pinned ${pinned.gate_means[n].toFixed(4)}`;
  heatmap.show({ rows, scale: signedScale(rows), name: "difference", bars: { title: "change", values, describe } });
}

byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("curl")); // All that can be done on a page that is not secure.
  navigator.clipboard?.writeText(byId("curl").textContent).catch(() => {});
};
