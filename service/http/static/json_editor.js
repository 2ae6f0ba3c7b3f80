// The editor of a model with several inputs, ids or sequences.
import { boxEditor, nearestToZero } from "./box_editors.js";
import { clamp, element, highest } from "./elements.js";

const TYPICAL_LENGTH = 3;

export function jsonEditor(inputs, axes, changed) {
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
  const kind = {
    title: "Type an instance, as JSON",
    hint: inputs.map(describe).join("; "),
    subject: "The instance",
    typical: typicalInstance(inputs, axes),
    parse,
    format: JSON.stringify,
  };
  const editor = boxEditor(kind, changed);
  editor.node.append(status);
  return editor;
}

function describe({ name, dtype, shape }) {
  const sizes = shape.map((size) => (size < 0 ? "any" : size));
  return `${name}: ${dtype} [${sizes.join(", ")}]`;
}

function typicalInstance(inputs, axes) {
  if (inputs.length === 1) return typicalRow(inputs[0], axes);
  return Object.fromEntries(inputs.map((input) => [input.name, typicalRow(input, axes)]));
}

// Returns a short row with no padding.
function typicalRow(input, axes) {
  let row = typicalValue(input, axes);
  for (let at = input.shape.length; at > 0; at--) {
    let size = input.shape[at - 1];
    if (size < 0) size = typicalLength(axisOf(input, at, axes));
    row = Array(size).fill(row);
  }
  return row;
}

function typicalValue({ name, role, ids, pad_id: padId, usual_range: range }, axes) {
  if (role === "lengths") return typicalLength(axes.find((axis) => axis.lengths.includes(name)));
  if (role === "mask") return 1 - padId;
  const value = ids.length ? highest(ids.map((each) => each.low)) : nearestToZero(range);
  return value === padId ? value + 1 : value;
}

function typicalLength(axis) {
  return clamp(TYPICAL_LENGTH, axis.min_length, axis.max_length);
}

// `at` counts the axis of the rows too.
function axisOf(input, at, axes) {
  const isThisOne = ([name, place]) => name === input.name && place === at;
  return axes.find((axis) => axis.members.some(isThisOne));
}
