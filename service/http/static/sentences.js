// Shows a text with each word shaded by its gate, for each layer that has a gate a token.
// The word that is pointed at, tapped or reached by the arrow keys has its T read out in each.
import { shareOfRange } from "./colours.js";
import { byId, clamp, element, highest, lowest, mean } from "./elements.js";

const MOVES = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const list = byId("sentences");

let readWords = []; // Those that have a token.
let sentences = []; // For each layer, its `gates`, its `figure`, its `spans` and its `readout`.
let selected = null; // A place in `readWords`.

// `words` are from `typedWords`, if the model takes texts.
export function showSentences({ tokens, gate_positions: layers }, words) {
  sentences = [];
  selected = null;
  if (words && layers) {
    readWords = words.filter((word) => word.positions.length);
    for (const [layer, gates] of layers.entries()) {
      const hasGateEach = gates.length === tokens.length && typeof gates[0] === "number";
      if (hasGateEach) sentences.push(sentence(words, gates, layer));
    }
  }
  list.replaceChildren(...sentences.map((each) => each.figure));
  byId("words").hidden = !sentences.length;
}

// Gates differ little within a text, so the shades span its own lowest and highest.
function sentence(words, gates, layer) {
  const low = lowest(gates);
  const high = highest(gates);
  const line = element("p", { className: "sentence", dir: "auto" });
  const spans = [];
  for (const word of words) {
    if (!word.positions.length) {
      line.append(word.text);
      continue;
    }
    const span = wordSpan(word, spans.length);
    const gate = mean(word.positions.map((position) => gates[position]));
    span.style.setProperty("--open", shareOfRange(gate, low, high));
    spans.push(span);
    line.append(span);
  }
  const range = `Layer ${layer}: T from ${low.toFixed(3)} to ${high.toFixed(3)}`;
  const readout = element("output");
  const caption = element(
    "figcaption",
    {},
    element("span", { className: "faint" }, range),
    readout,
  );
  return { gates, spans, readout, figure: element("figure", {}, caption, line) };
}

function wordSpan({ text, isTyped }, index) {
  const span = element("span", { className: "token" }, text);
  span.classList.toggle("added", !isTyped);
  span.onpointerenter = () => select(index);
  span.onclick = () => select(index);
  return span;
}

function select(index) {
  const { text, positions } = readWords[index];
  for (const { gates, spans, readout } of sentences) {
    spans[selected]?.classList.remove("selected");
    spans[index].classList.add("selected");
    const values = positions.map((position) => gates[position].toFixed(3));
    readout.replaceChildren(element("bdi", {}, text), ` T ${values.join(", ")}`);
  }
  selected = index;
}

list.onfocus = () => select(selected ?? 0);
list.onkeydown = (event) => {
  const move = MOVES[event.key];
  if (!move) return;
  event.preventDefault();
  select(clamp((selected ?? 0) + move, 0, readWords.length - 1));
  sentences[0].spans[selected].scrollIntoView({ block: "nearest" });
};
