// For a text model, the words that open and shut each layer most.
import { byId, element } from "./elements.js";
import { counted } from "./format.js";

function word({ token, gate, count }) {
  const parts = [element("bdi", {}, token), " ", element("span", { className: "faint" }, gate.toFixed(3))];
  return element("span", { title: counted(count, "time") }, ...parts);
}

const list = (title, words) => [element("dt", { className: "faint" }, title), element("dd", {}, ...words.map(word))];

export function showWords({ layers }) {
  layers.forEach(({ opening_words: opening, shutting_words: shutting }, n) => {
    if (!opening.length) return;
    const lists = [...list(`Open layer ${n}`, opening), ...list(`Shut layer ${n}`, shutting)];
    byId("words").append(element("dl", { className: "words" }, ...lists));
    byId("words").hidden = false;
  });
}
