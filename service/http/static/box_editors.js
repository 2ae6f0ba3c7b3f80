// Editors that are one box of text.
import { clamp, element } from "./elements.js";

const DECIMAL = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;
const VALUE = /[^\s,;[\]]+/g;

// What is not a number is sent as it was typed, so that the server says what is wrong.
export function numberOrText(text) {
  const isNumber = DECIMAL.test(text) && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text;
}

// An export with no real rows measured no usual range.
export function nearestToZero(range) {
  return range ? clamp(0, ...range) : 0;
}

// `parse` turns the box's text into an instance, or null, and `format` does the reverse.
export function boxEditor({ title, hint, subject, typical, parse, format, properties }, changed) {
  const box = element("textarea", { rows: 8, spellcheck: false, ...properties, oninput: send });
  const caption = element("span", { className: "faint" }, hint);
  const label = element("label", { className: "stack" }, caption, box);

  function send() {
    const instance = parse(box.value);
    changed(instance === null ? null : { instance, subject });
  }
  function restore(text) {
    box.value = text;
    send();
  }
  return {
    title,
    node: element("div", { className: "stack" }, label),
    typical,
    load: (instance) => restore(format(instance)),
    save: () => box.value,
    restore,
    fieldFor: () => label,
  };
}

export function textEditor({ encoding }, changed) {
  const kind = {
    title: "Type a text",
    hint: `${encoding.column}, of up to ${encoding.max_length} tokens`,
    subject: "The text",
    typical: "What do you make of this short text?",
    parse: (text) => (text.trim() ? text : null),
    format: String,
    properties: { rows: 6, dir: "auto", spellcheck: true },
  };
  return boxEditor(kind, changed);
}

export function tensorEditor({ shape, usual_range: range }, changed) {
  const count = shape.reduce((a, b) => a * b, 1);
  let hint = `${count} numbers`;
  if (range) {
    const [low, high] = range.map((end) => Number(end.toPrecision(3)));
    hint += `, usually from ${low} to ${high}`;
  }
  const kind = {
    title: "Type a row",
    hint,
    subject: "The row",
    typical: Array(count).fill(nearestToZero(range)),
    parse: (text) => text.match(VALUE)?.map(numberOrText) ?? null,
    format: (values) => values.join(", "),
  };
  return boxEditor(kind, changed);
}
