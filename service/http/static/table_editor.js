// The editor of a table model: a form with a field for each column.
import { numberOrText } from "./box_editors.js";
import { element } from "./elements.js";

// A message cuts a longer name short.
const MAX_QUOTED_NAME = 60;

export function tableEditor({ encoding: { columns, integers } }, changed) {
  const fields = columns.map(fieldOf);
  const labels = columns.map(({ name }, n) => {
    const caption = element("span", { title: name }, name);
    return element("label", {}, caption, fields[n]);
  });
  const node = element("div", { className: "form", oninput: send }, ...labels);
  const typical = row(typicalCell);

  // Returns an object with `cellOf(column, text)` under each column's name.
  function row(cellOf) {
    const cells = columns.map((column, n) => [column.name, cellOf(column, fields[n].value)]);
    return Object.fromEntries(cells);
  }

  function cell(column, text) {
    if (!text.trim()) return null;
    // As a number, a long id would be rounded.
    if (integers && !Number.isSafeInteger(Number(text))) return text;
    return column.kind === "number" ? numberOrText(text) : text;
  }

  function send() {
    changed({ instance: row(cell), subject: "The row" });
  }

  function load(instance) {
    for (const [n, { name, categories }] of columns.entries()) {
      const value = String(instance[name] ?? "");
      const isUnlisted = value && categories && !categories.includes(value);
      if (isUnlisted) fields[n].append(new Option(value, value));
      fields[n].value = value;
    }
    send();
  }

  function fieldFor(message) {
    const index = columns.findIndex((column) => isAbout(message, column.name));
    return labels[index] ?? node;
  }

  return {
    title: "Fill in a row",
    node,
    typical,
    load,
    save: () => row((_, text) => text),
    restore: (saved) => load({ ...typical, ...saved }),
    fieldFor,
  };
}

function fieldOf(column) {
  if (column.kind === "number") {
    const placeholder = column.imputed ? "unknown" : "";
    return element("input", { inputMode: "decimal", placeholder, autocomplete: "off" });
  }
  const options = column.categories.map((category) => new Option(category, category));
  return element("select", {}, new Option("unknown", ""), ...options);
}

function typicalCell(column) {
  return column.median ?? column.categories[column.commonest];
}

// A message about a cell starts with its column's name.
function isAbout(message, name) {
  if (name.length <= MAX_QUOTED_NAME) return message.startsWith(`"${name}" `);
  return message.startsWith(`"${name.slice(0, MAX_QUOTED_NAME)}...`);
}
