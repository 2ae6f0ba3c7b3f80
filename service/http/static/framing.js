// Gives a figure the size, the place and the line width that those in a model's images have.
//
// A figure is a drawing or the ink of an upload. It has a `width`, a `height`, the `stroke` that is
// the width of its lines, and `render(scale, lineWidth)`. That returns a canvas which just holds
// it, light on black, scaled by {x, y}, and with lines no thinner than `lineWidth`.
import { blank, inverted, penOf, scaled, shadesOf } from "./canvases.js";
import { clamp } from "./elements.js";

// A figure is placed on a canvas of at least this side, and so to a fraction of the model's pixel.
const FINE_SIDE = 200;

// Returns a canvas of the model's size, with lines no thinner than `stroke` of its pixels.
export function framed(figure, { encoding, framing }, stroke = framing.stroke) {
  let zoom = 1;
  while (zoom * Math.max(encoding.width, encoding.height) < FINE_SIDE) zoom *= 2;
  const size = { width: encoding.width * zoom, height: encoding.height * zoom };
  const lineWidth = stroke * zoom;
  const ink = figure.render(scaleFor(figure, size, framing, lineWidth), lineWidth);

  const mass = centreOfMass(ink);
  const [centreX, centreY] = framing.centre;
  const left = clamp(centreX * size.width - mass.x, 0, size.width - ink.width);
  const top = clamp(centreY * size.height - mass.y, 0, size.height - ink.height);
  const canvas = blank(size, "black");
  penOf(canvas).drawImage(ink, left, top);

  const small = scaled(canvas, encoding);
  return encoding.background === "black" ? small : inverted(small);
}

// A figure keeps its proportions, unless it would then be wider or taller than the model's are.
function scaleFor(figure, { width, height }, framing, lineWidth) {
  function toFit(length, room) {
    const withOwnLines = room / length;
    // A dot or a straight line has no length between the middles of its lines.
    const betweenLines = Math.max(length - figure.stroke, 1);
    const withWiderLines = Math.max(room - lineWidth, 1) / betweenLines;
    return Math.min(withOwnLines, withWiderLines);
  }
  const across = toFit(figure.width, framing.size * width);
  const down = toFit(figure.height, framing.size * height);
  const [widest, tallest] = framing.limits;
  // Where the model's figures are all narrow, a wide one is squeezed before it is made shorter.
  const narrowness = Math.max(tallest / widest, 1);
  const flatness = Math.max(widest / tallest, 1);
  return {
    x: Math.min(across, down * flatness, toFit(figure.width, widest * width)),
    y: Math.min(down, across * narrowness, toFit(figure.height, tallest * height)),
  };
}

function centreOfMass(canvas) {
  const { values, width } = shadesOf(canvas);
  let x = 0;
  let y = 0;
  let mass = 0;
  for (let pixel = 0; pixel < values.length; pixel++) {
    x += values[pixel] * ((pixel % width) + 0.5);
    y += values[pixel] * (Math.floor(pixel / width) + 0.5);
    mass += values[pixel];
  }
  return { x: x / mass, y: y / mass };
}
