// For a text model, the words that open and shut each layer most.
import { byId, element } from "./elements.js";
import { count } from "./format.js";
import { faint, userText } from "./parts.js";

function wordItem(word) {
  const figures = faint(`${word.gate.toFixed(3)} ×${count(word.count)}`);
  return element("span", {}, userText(word.token), " ", figures);
}

function wordList(title, words) {
  return [element("dt", { className: "faint" }, title), element("dd", {}, ...words.map(wordItem))];
}

function rareWordsNote(minRows) {
  if (minRows > 1) return `Words that are in under ${minRows} rows are left out.`;
  return "These rows have few common words, so rare ones are listed too.";
}

export function showWords({ layers }) {
  for (const [index, layer] of layers.entries()) {
    if (!layer.min_word_rows) continue;
    byId("words").hidden = false;
    // The layers that have words all have the same ones.
    byId("rare-words").textContent = rareWordsNote(layer.min_word_rows);
    if (!layer.opening_words.length) continue;
    const opening = wordList(`Open layer ${index}`, layer.opening_words);
    const shutting = wordList(`Shut layer ${index}`, layer.shutting_words);
    byId("words").append(element("dl", { className: "words" }, ...opening, ...shutting));
    byId("no-words").hidden = true;
  }
}
