// Shows an answer, which is a prediction with its `input`, its `model` and the reply's `warnings`.
import { gateScale, signedScale } from "./colours.js";
import { compare, showComparison } from "./comparison.js";
import { showCurl } from "./curl.js";
import { byId } from "./elements.js";
import { gateMaps } from "./gate_maps.js";
import { Heatmap } from "./heatmap.js";
import { showPrediction } from "./prediction.js";
import { showSentences } from "./sentences.js";
import { typedWords } from "./typed_words.js";

const heatmap = new Heatmap(byId("gates"), "The transform gate of every unit, by layer");

// Either may be null. Both are from one model.
export function showAnswer(answer, pinned) {
  byId("answer").hidden = !answer;
  byId("nothing").hidden = Boolean(answer);
  byId("pin").textContent = pinned ? "Unpin" : "Pin to compare";
  byId("pin").disabled = !answer && !pinned;
  if (!answer) return;

  const words = answer.tokens && typedWords(answer.input.instance, answer.tokens);
  showPrediction(answer, words);
  showSentences(answer, words);
  const maps = gateMaps(answer);
  byId("maps").replaceChildren(...maps);
  byId("positions").hidden = !maps.length;

  const changes = pinned && compare(answer, pinned);
  showComparison(answer, pinned, changes);
  if (changes) showChanges(answer, pinned, changes);
  else showGates(answer);
  showCurl(answer);
}

function showGates({ gates, gate_means: values, model }) {
  // An export with no real rows measured no usual means.
  const marks = model.layers.flatMap((layer) => layer.mean_gate ?? []);
  const ticks = marks.length ? ", and ticks their usual means" : "";
  byId("gates-title").textContent = "Gates";
  byId("gates-note").textContent = `A row for each layer. Bars are the layers' means${ticks}.`;

  function describe(layer) {
    const text = `Layer mean ${values[layer].toFixed(4)}`;
    return marks.length ? `${text}, usually ${marks[layer].toFixed(4)}` : text;
  }
  const bars = { title: "mean", values, marks, describe };
  heatmap.show({ rows: gates, scale: gateScale, name: "T", bars });
}

function showChanges(answer, pinned, { rows, sizes }) {
  byId("gates-title").textContent = "Gates, minus the pinned input's";
  byId("gates-note").textContent =
    "Orange units transform more than for the pinned input, and blue ones less. " +
    "Bars are the changes' mean sizes.";

  function describe(layer) {
    const now = answer.gate_means[layer].toFixed(4);
    const before = pinned.gate_means[layer].toFixed(4);
    return `Mean change ${sizes[layer].toFixed(4)}. Layer mean ${now}, pinned ${before}`;
  }
  const bars = { title: "change", values: sizes, describe };
  heatmap.show({ rows, scale: signedScale(rows), name: "difference", bars });
}
