// A way to make an input for each kind of model. Each editor has a `node`, can `load` an example's instance,
// gives a `preview` of one for its button, and calls `changed(input)` when it has an input, or null when emptied.
import { element } from "./elements.js";

const PAD = 280;

export function editorFor({ input, inputs, axes }, changed) {
  if (inputs[0].encoding.kind === "text") return textEditor(inputs[0], changed);
  if (!input || axes.length || (input.ids.length && input.encoding.kind !== "table")) return jsonEditor(inputs, axes, changed);
  const make = { image: imageEditor, table: tableEditor }[input.encoding.kind] ?? tensorEditor;
  return make(input, changed);
}

function imageEditor({ encoding }, changed) {
  const { width, height, channels, channels_last: channelsLast, black, white, background } = encoding;
  const zoom = PAD / Math.max(width, height);
  const size = { width: Math.round(width * zoom), height: Math.round(height * zoom) };
  const pad = element("canvas", { ...size, id: "pad", role: "img", ariaLabel: "The input. Draw here." });
  const pen = pad.getContext("2d");
  let drawn = false;

  function clear() {
    Object.assign(pen, { fillStyle: background }).fillRect(0, 0, pad.width, pad.height);
    drawn = false;
  }

  function paint(picture, smooth) {
    clear();
    Object.assign(pen, { imageSmoothingEnabled: smooth }).drawImage(picture, 0, 0, pad.width, pad.height);
  }

  function preview(values) {
    const picture = new ImageData(width, height);
    for (let pixel = 0; pixel < width * height; pixel++) {
      const at = (c) => (channels === 1 ? pixel : channelsLast ? 3 * pixel + c : c * width * height + pixel);
      picture.data.set([...[0, 1, 2].map((c) => ((values[at(c)] - black) * 255) / (white - black)), 255], 4 * pixel);
    }
    const canvas = element("canvas", { width, height });
    canvas.getContext("2d").putImageData(picture, 0, 0);
    return canvas;
  }

  function sendDrawing() {
    const small = element("canvas", { width, height });
    Object.assign(small.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(pad, 0, 0, width, height);
    changed({ b64: small.toDataURL().split(",")[1] });
  }

  const place = (event) => [event.offsetX, event.offsetY].map((offset) => (offset * pad.width) / pad.clientWidth);
  let last = null;
  function stroke(event) {
    const ink = background === "black" ? "white" : "black";
    Object.assign(pen, { strokeStyle: ink, lineWidth: Math.max(PAD / 13, zoom * 1.2), lineCap: "round" });
    pen.beginPath();
    pen.moveTo(...(last ?? place(event)));
    pen.lineTo(...(last = place(event)));
    pen.stroke();
    sendDrawing();
  }
  pad.onpointerdown = (event) => {
    if (!drawn) clear(); // A first stroke replaces an example or an upload.
    drawn = true;
    pad.setPointerCapture(event.pointerId);
    stroke(event);
  };
  pad.onpointermove = (event) => last && stroke(event);
  pad.onpointerup = pad.onpointercancel = () => (last = null);

  async function upload(file) {
    if (!file) return;
    changed(file);
    await createImageBitmap(file).then((picture) => paint(picture, true), clear);
  }
  const accept = "image/png,image/jpeg,image/webp,image/bmp,image/gif,image/tiff";
  const picker = element("input", { type: "file", accept, hidden: true });
  picker.onchange = () => upload(picker.files[0]).then(() => (picker.value = ""));
  pad.ondragover = (event) => event.preventDefault();
  pad.ondrop = (event) => (event.preventDefault(), upload(event.dataTransfer.files[0]));

  clear();
  const buttons = element(
    "div",
    { className: "row" },
    element("button", { type: "button", onclick: () => (clear(), changed(null)) }, "Clear"),
    element("button", { type: "button", onclick: () => picker.click() }, "Upload an image"),
    picker,
  );
  return {
    title: "Draw, or upload",
    node: element("div", { className: "stack" }, pad, buttons),
    preview,
    load: (values) => (paint(preview(values), false), changed(values)),
  };
}

function tableEditor({ encoding: { columns } }, changed) {
  const option = (value, text = value) => element("option", { value }, text);
  const fields = columns.map((column) =>
    column.kind === "number"
      ? element("input", { inputMode: "decimal", placeholder: "unknown", autocomplete: "off" })
      : element("select", {}, option("", "unknown"), ...column.categories.map((category) => option(category))),
  );
  // What is not a number is sent as it was typed, so that the server's own message says what is wrong.
  const cell = ({ kind }, { value }) =>
    !value.trim() ? null : kind === "number" && Number.isFinite(Number(value)) ? Number(value) : value;
  const send = () => changed(Object.fromEntries(columns.map((column, n) => [column.name, cell(column, fields[n])])));
  const labels = columns.map(({ name }, n) => element("label", {}, element("span", { title: name }, name), fields[n]));
  return {
    title: "Fill in a row",
    node: element("div", { className: "form", oninput: send }, ...labels),
    typical: Object.fromEntries(columns.map((column) => [column.name, column.median ?? column.categories[0]])),
    load(instance) {
      columns.forEach(({ name }, n) => (fields[n].value = instance[name] ?? ""));
      send();
    },
  };
}

function textEditor({ encoding: { column, max_length: maxLength } }, changed) {
  const box = element("textarea", { rows: 6, dir: "auto" });
  box.oninput = () => changed(box.value.trim() ? box.value : null);
  const hint = element("span", { className: "faint" }, `${column}, of up to ${maxLength} tokens`);
  return {
    title: "Type a text",
    node: element("label", { className: "stack" }, hint, box),
    typical: "What do you make of this short text?",
    load: (text) => ((box.value = text), box.oninput()),
  };
}

function tensorEditor({ shape, usual_range: [low, high] }, changed) {
  const count = shape.reduce((a, b) => a * b);
  const box = element("textarea", { rows: 8, spellcheck: false });
  box.oninput = () => {
    const words = box.value.split(/[\s,;[\]]+/).filter(Boolean);
    changed(words.length ? words.map((word) => (Number.isFinite(Number(word)) ? Number(word) : word)) : null);
  };
  const hint = `${count} numbers, usually from ${Number(low.toPrecision(3))} to ${Number(high.toPrecision(3))}`;
  return {
    title: "Type a row",
    node: element("label", { className: "stack" }, element("span", { className: "faint" }, hint), box),
    typical: Array(count).fill(Math.min(Math.max(0, low), high)),
    load: (values) => ((box.value = values.join(", ")), changed(values)),
  };
}

// For a model with several inputs, ids or sequences.
function jsonEditor(inputs, axes, changed) {
  const box = element("textarea", { rows: 8, spellcheck: false });
  const problem = element("span", { className: "faint", role: "status" });
  box.oninput = () => {
    problem.textContent = "";
    try {
      changed(JSON.parse(box.value));
    } catch (error) {
      if (box.value.trim()) problem.textContent = `Not JSON yet: ${error.message}`;
      changed(null);
    }
  };
  const describe = ({ name, dtype, shape }) => `${name}: ${dtype} [${shape.map((n) => (n < 0 ? "any" : n)).join(", ")}]`;
  const hint = element("span", { className: "faint" }, inputs.map(describe).join("; "));
  const rows = inputs.map((input) => [input.name, typicalRow(input, axes)]);
  return {
    title: "Type an instance, as JSON",
    node: element("div", { className: "stack" }, element("label", { className: "stack" }, hint, box), problem),
    typical: rows.length > 1 ? Object.fromEntries(rows) : rows[0][1],
    load: (instance) => ((box.value = JSON.stringify(instance)), box.oninput()),
  };
}

// A short row with no padding.
function typicalRow({ name, shape, role, ids, pad_id: padId, usual_range: [low, high] }, axes) {
  const length = (axis) => Math.min(Math.max(axis.min_length, 3), axis.max_length);
  const axisAt = (at) => axes.find(({ members }) => members.some((member) => member[0] === name && member[1] === at));
  let value = ids.length ? Math.max(...ids.map((range) => range.low)) : Math.min(Math.max(0, low), high);
  if (role === "lengths") value = length(axes.find(({ lengths }) => lengths.includes(name)));
  else if (role === "mask") value = 1 - padId;
  else if (value === padId) value += 1;
  return shape.reduceRight((inner, size, at) => Array(size < 0 ? length(axisAt(at + 1)) : size).fill(inner), value);
}
