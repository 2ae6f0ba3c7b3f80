// Shows a classifier's label or a tagger's tags, their confidence, and any doubts about the input.
import { byId, element, percent, shareBar } from "./elements.js";
import { inPageWords } from "./messages.js";

const MAX_CLASSES = 5;
const MAX_SHORT_LABEL = 4;
const UNUSUAL =
  "This input is unusual: it is unlike the model's data, so the prediction may well be wrong.";

// `words` are a text's, from `typedWords`.
export function showPrediction(answer, words) {
  const isTagger = Boolean(answer.labels);
  byId("prediction").classList.toggle("prediction", !isTagger);
  byId("verdict").hidden = isTagger;
  byId("classes").hidden = isTagger;
  byId("tags").hidden = !isTagger;
  if (isTagger) showTags(answer, words);
  else showClasses(answer);

  byId("staged").hidden = !answer.model.isStaged;
  byId("unusual").hidden = !answer.unusual;
  const doubts = answer.warnings.map((warning) => inPageWords(warning, answer.input.subject));
  if (answer.unusual) doubts.unshift(UNUSUAL);
  byId("warnings").replaceChildren(...doubts.map((doubt) => element("li", {}, doubt)));
}

function showClasses({ label, confidence, probabilities, model }) {
  byId("label").textContent = label;
  byId("label").classList.toggle("long", label.length > MAX_SHORT_LABEL);
  byId("confidence").textContent = `${percent(confidence)} confidence`;
  const classes = model.labels.map((name, n) => ({ name, probability: probabilities[n] }));
  classes.sort((a, b) => b.probability - a.probability);
  byId("classes").replaceChildren(...classes.slice(0, MAX_CLASSES).map(classRow));
}

function classRow({ name, probability }) {
  return element(
    "li",
    {},
    element("span", { title: name }, name),
    shareBar(probability),
    element("span", {}, percent(probability)),
  );
}

// A model that takes no texts has no words, so its real positions are numbered.
function showTags({ labels, confidence }, words) {
  const numbered = labels.map((_, n) => ({ text: `#${n + 1}`, positions: [n] }));
  const items = [];
  for (const { text, positions } of words ?? numbered) {
    if (!positions.length) continue;
    const item = element("li", {}, element("bdi", { className: "word" }, text));
    for (const position of positions) {
      item.append(element("bdi", { className: "tag" }, labels[position]));
      item.append(element("span", { className: "faint" }, percent(confidence[position])));
    }
    items.push(item);
  }
  byId("tags").replaceChildren(...items);
}
