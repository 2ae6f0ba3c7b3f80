// Shows the pinned input beside the current one, and names the layers whose gates differ most.
import { copyOf } from "./canvases.js";
import { byId, element, mean, percent, shareBar } from "./elements.js";

const MAX_LAYERS = 5;

// Returns each gate's change by layer as `rows`, and their mean `sizes`, or null if none changed.
export function compare(answer, pinned) {
  const rows = answer.gates.map((gates, layer) => {
    return gates.map((gate, unit) => gate - pinned.gates[layer][unit]);
  });
  const sizes = rows.map((row) => mean(row.map(Math.abs)));
  return sizes.some(Boolean) ? { rows, sizes } : null;
}

export function showComparison(answer, pinned, changes) {
  byId("comparison").hidden = !pinned;
  if (!pinned) return;
  byId("pinned-input").replaceChildren(...side("Pinned", pinned, answer));
  byId("current-input").replaceChildren(...side("Now", answer, pinned));
  byId("unchanged").hidden = Boolean(changes);
  byId("changed").hidden = !changes;
  if (changes) byId("changed-layers").replaceChildren(...mostChanged(changes.sizes));
}

function mostChanged(sizes) {
  const layers = sizes.map((size, layer) => ({ size, layer })).filter(({ size }) => size > 0);
  layers.sort((a, b) => b.size - a.size);
  return layers.slice(0, MAX_LAYERS).map(({ size, layer }) => {
    const name = element("span", {}, `Layer ${layer}`);
    const bar = shareBar(size / layers[0].size);
    return element("li", {}, name, bar, element("span", {}, size.toFixed(4)));
  });
}

function side(title, answer, other) {
  const caption = element("figcaption", {}, element("h2", {}, title));
  if (!answer.labels) {
    const verdict = [element("bdi", {}, answer.label), `, ${percent(answer.confidence)}`];
    caption.append(element("span", { className: "faint" }, ...verdict));
  }
  return [caption, viewOf(answer.input, other.input)];
}

function viewOf({ instance, picture }, other) {
  if (picture) {
    const canvas = copyOf(picture);
    canvas.role = "img";
    canvas.ariaLabel = "The image";
    return canvas;
  }
  const view = element("div", { className: "instance", dir: "auto", tabIndex: 0 });
  const isRecord = typeof instance === "object" && !Array.isArray(instance);
  if (instance instanceof File) view.append(instance.name);
  else if (isRecord) view.append(...fieldsOf(instance, other.instance));
  else view.append(asText(instance));
  return view;
}

// The fields that differ come first, and are marked.
function fieldsOf(record, other) {
  const differing = [];
  const equal = [];
  for (const [name, value] of Object.entries(record)) {
    const text = asText(value);
    if (text === asText(other[name])) equal.push(element("p", {}, `${name}: ${text}`));
    else differing.push(element("p", {}, `${name}: `, element("mark", {}, text)));
  }
  return [...differing, ...equal];
}

function asText(value) {
  if (Array.isArray(value)) return `[${value.map(asText).join(", ")}]`;
  return String(value ?? "unknown");
}
