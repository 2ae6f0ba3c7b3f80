// A way to make an input for each kind of model.
//
// An editor calls `changed` with {instance, subject}, or with null when it is empty. `subject` names the input in a
// message. An image also has its `picture`, and may be plainly `unusual`. An editor has a `title`, a `node`, and these:
//   load(instance)           takes an example, or its `typical` instance. `preview(instance)` may picture one.
//   save(), restore(saved)   carry what the user made to an editor of the same title.
//   fieldFor(message)        is the element that an error is about.
import { element } from "./elements.js";
import { imageEditor } from "./image_editor.js";

const DECIMAL = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;

// What is not a number is sent as it was typed, so that the server says what is wrong.
const numberOrText = (text) => (DECIMAL.test(text) && Number.isFinite(Number(text)) ? Number(text) : text);

export function editorFor({ input, inputs, axes }, changed) {
  if (inputs[0].encoding.kind === "text") return textEditor(inputs[0], changed);
  const needsJson = !input || axes.length || (input.ids.length && input.encoding.kind !== "table");
  if (needsJson) return jsonEditor(inputs, axes, changed);
  const make = { image: imageEditor, table: tableEditor }[input.encoding.kind] ?? tensorEditor;
  return make(input, changed);
}

function tableEditor({ encoding: { columns, integers } }, changed) {
  const option = (value, text = value) => element("option", { value }, text);
  const fields = columns.map((column) =>
    column.kind === "number"
      ? element("input", { inputMode: "decimal", placeholder: column.imputed ? "unknown" : "", autocomplete: "off" })
      : element("select", {}, option("", "unknown"), ...column.categories.map((category) => option(category))),
  );
  function cell({ kind }, { value }) {
    if (!value.trim()) return null;
    if (integers && !Number.isSafeInteger(Number(value))) return value; // As a number, a long id would be rounded.
    return kind === "number" ? numberOrText(value) : value;
  }
  const row = (valueOf) => Object.fromEntries(columns.map((column, n) => [column.name, valueOf(column, fields[n])]));
  const send = () => changed({ instance: row(cell), subject: "The row" });
  const labels = columns.map(({ name }, n) => element("label", {}, element("span", { title: name }, name), fields[n]));
  const node = element("div", { className: "form", oninput: send }, ...labels);

  function load(instance) {
    columns.forEach(({ name, categories }, n) => {
      const value = String(instance[name] ?? "");
      if (value && categories && !categories.includes(value)) fields[n].append(option(value));
      fields[n].value = value;
    });
    send();
  }
  // A message about a cell starts with its column's name, which is cut short if it is long.
  const names = (message, name) => message.startsWith(name.length > 60 ? `"${name.slice(0, 60)}...` : `"${name}" `);
  const typical = row((column) => column.median ?? column.categories[column.commonest]);
  return {
    title: "Fill in a row",
    node,
    typical,
    load,
    save: () => row((_, field) => field.value),
    restore: (saved) => load({ ...typical, ...saved }),
    fieldFor: (message) => labels[columns.findIndex(({ name }) => names(message, name))] ?? node,
  };
}

// An editor that is one box. `parse` turns its text into an instance, or null, and `format` does the reverse.
function boxEditor({ title, hint, subject, typical, parse, format, properties }, changed) {
  const box = element("textarea", { rows: 8, spellcheck: false, ...properties });
  const label = element("label", { className: "stack" }, element("span", { className: "faint" }, hint), box);
  box.oninput = () => {
    const instance = parse(box.value);
    changed(instance === null ? null : { instance, subject });
  };
  const restore = (text) => ((box.value = text), box.oninput());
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

function textEditor({ encoding: { column, max_length: maxLength } }, changed) {
  const kind = {
    title: "Type a text",
    hint: `${column}, of up to ${maxLength} tokens`,
    subject: "The text",
    typical: "What do you make of this short text?",
    parse: (text) => (text.trim() ? text : null),
    format: String,
    properties: { rows: 6, dir: "auto", spellcheck: true },
  };
  return boxEditor(kind, changed);
}

// An export with no real rows measured no usual range.
function nearestToZero([low, high] = [0, 0]) {
  return Math.min(Math.max(0, low), high);
}

function tensorEditor({ shape, usual_range: range }, changed) {
  const count = shape.reduce((a, b) => a * b, 1);
  const ends = range?.map((end) => Number(end.toPrecision(3)));
  const usually = ends ? `, usually from ${ends[0]} to ${ends[1]}` : "";
  const kind = {
    title: "Type a row",
    hint: `${count} numbers${usually}`,
    subject: "The row",
    typical: Array(count).fill(nearestToZero(range)),
    parse: (text) => text.match(/[^\s,;[\]]+/g)?.map(numberOrText) ?? null,
    format: (values) => values.join(", "),
  };
  return boxEditor(kind, changed);
}

// For a model with several inputs, ids or sequences.
function jsonEditor(inputs, axes, changed) {
  const status = element("span", { className: "faint", role: "status" });
  function parse(text) {
    status.textContent = "";
    try {
      return JSON.parse(text);
    } catch (error) {
      if (text.trim()) status.textContent = `Not JSON yet: ${error.message}`;
      return null;
    }
  }
  const sizes = (shape) => shape.map((size) => (size < 0 ? "any" : size)).join(", ");
  const rows = inputs.map((input) => [input.name, typicalRow(input, axes)]);
  const kind = {
    title: "Type an instance, as JSON",
    hint: inputs.map(({ name, dtype, shape }) => `${name}: ${dtype} [${sizes(shape)}]`).join("; "),
    subject: "The instance",
    typical: rows.length > 1 ? Object.fromEntries(rows) : rows[0][1],
    parse,
    format: JSON.stringify,
  };
  const editor = boxEditor(kind, changed);
  editor.node.append(status);
  return editor;
}

// A short row with no padding.
function typicalRow({ name, shape, role, ids, pad_id: padId, usual_range: usualRange }, axes) {
  const length = (axis) => Math.min(Math.max(axis.min_length, 3), axis.max_length);
  const axisAt = (at) => axes.find(({ members }) => members.some((member) => member[0] === name && member[1] === at));
  let value = ids.length ? Math.max(...ids.map((range) => range.low)) : nearestToZero(usualRange);
  if (role === "lengths") value = length(axes.find(({ lengths }) => lengths.includes(name)));
  else if (role === "mask") value = 1 - padId;
  else if (value === padId) value += 1;
  return shape.reduceRight((inner, size, at) => Array(size < 0 ? length(axisAt(at + 1)) : size).fill(inner), value);
}
