// An image under its gates, for each layer that has a gate at each of its positions.
import { gateScale } from "./colours.js";
import { element, maxAbs } from "./elements.js";

// Gates may differ little within an image, so the colours span the layer's own lowest and highest.
function gateMap(picture, grid, layer) {
  const high = maxAbs(grid.flat());
  const low = grid.flat().reduce((a, b) => Math.min(a, b));
  const under = element("canvas", { width: picture.width, height: picture.height });
  under.getContext("2d").drawImage(picture, 0, 0);
  const over = element("canvas", { width: grid[0].length, height: grid.length });
  const pen = over.getContext("2d");
  grid.forEach((row, y) =>
    row.forEach((gate, x) => {
      pen.fillStyle = gateScale.colour(high > low ? (gate - low) / (high - low) : 0.5);
      pen.fillRect(x, y, 1, 1);
    }),
  );
  const range = `${low.toFixed(3)} to ${high.toFixed(3)}`;
  const map = element("div", { className: "map", role: "img", ariaLabel: `Layer ${layer}'s gates` }, under, over);
  return element("figure", {}, map, element("figcaption", { className: "faint" }, `Layer ${layer}: ${range}`));
}

export function gateMaps({ gate_positions: layers }, picture) {
  const isGrid = (gates) => typeof gates[0]?.[0] === "number";
  return (picture && layers ? layers : []).flatMap((gates, n) => (isGrid(gates) ? [gateMap(picture, gates, n)] : []));
}
