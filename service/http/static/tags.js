// A tagger's answer: each word above its tag and that tag's probability.
import { element, percent } from "./elements.js";

// A model that takes no texts has no words, so its real positions are numbered.
export function taggedWords({ tokens, labels, confidence }) {
  return labels.map((label, n) =>
    element(
      "li",
      {},
      element("bdi", { className: "word" }, tokens?.[n] ?? `#${n + 1}`),
      element("bdi", { className: "tag" }, label),
      element("span", { className: "faint" }, percent(confidence[n])),
    ),
  );
}
