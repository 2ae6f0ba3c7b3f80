// Small pieces that several sections use.
import { element } from "./elements.js";

// A user's text keeps its direction to itself, and may wrap after an underscore.
export function userText(text) {
  const pieces = text.split(/(?<=_)/).flatMap((piece) => [piece, element("wbr")]);
  return element("bdi", {}, ...pieces.slice(0, -1));
}

export const faint = (...children) => element("span", { className: "faint" }, ...children);

// Stands where a chart has nothing to show.
export const absent = (text) => element("p", { className: "absent faint" }, text);

export function sampleOf(kind, text) {
  return element("span", {}, element("i", { className: `swatch ${kind}` }), text);
}

export const key = (...samples) => element("p", { className: "key faint" }, ...samples);

// Returns the items of a list of bars. Each entry has a label, a value, and that value as text.
export function barItems(entries) {
  const most = Math.max(...entries.map((entry) => entry.value)) || 1;
  return entries.map(({ label, value, text }) => {
    const bar = element("i");
    bar.style.width = `${(100 * value) / most}%`;
    return element("li", {}, element("span", {}, ...label), bar, element("span", {}, text));
  });
}
