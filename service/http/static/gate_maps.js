// An image under its gates, for each layer that has a gate at each of its positions.
import { blank, copyOf, penOf } from "./canvases.js";
import { gateScale, shareOfRange } from "./colours.js";
import { element, highest, lowest } from "./elements.js";

export function gateMaps({ gate_positions: layers, input: { picture } }) {
  if (!picture || !layers) return [];
  const maps = [];
  for (const [layer, gates] of layers.entries()) {
    const isGrid = typeof gates[0]?.[0] === "number";
    if (isGrid) maps.push(gateMap(picture, gates, layer));
  }
  return maps;
}

// Gates may differ little within an image, so the colours span the layer's own lowest and highest.
function gateMap(picture, grid, layer) {
  const low = lowest(grid.flat());
  const high = highest(grid.flat());
  const gates = blank({ width: grid[0].length, height: grid.length });
  const pen = penOf(gates);
  for (const [y, row] of grid.entries()) {
    for (const [x, gate] of row.entries()) {
      pen.fillStyle = gateScale.colour(shareOfRange(gate, low, high));
      pen.fillRect(x, y, 1, 1);
    }
  }
  const ariaLabel = `Layer ${layer}'s gates`;
  const map = element("div", { className: "map", role: "img", ariaLabel }, copyOf(picture), gates);
  const caption = `Layer ${layer}: ${low.toFixed(3)} to ${high.toFixed(3)}`;
  return element("figure", {}, map, element("figcaption", { className: "faint" }, caption));
}
