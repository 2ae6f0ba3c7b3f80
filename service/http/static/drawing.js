// Renders strokes. A stroke is a list of points, and a point is [x, y].
import { element } from "./elements.js";

// Returns a transparent canvas with the strokes on it. `place` gives a point's position there.
export function render(strokes, { width, height }, { place, lineWidth, colour }) {
  const canvas = element("canvas", { width, height });
  const pen = canvas.getContext("2d");
  Object.assign(pen, { strokeStyle: colour, lineWidth, lineCap: "round", lineJoin: "round" });
  for (const points of strokes) {
    const [x, y] = place(points[0]);
    pen.moveTo(x - 0.01, y); // A line of no length would leave no dot.
    for (const point of points) pen.lineTo(...place(point));
  }
  pen.stroke();
  return canvas;
}

// Renders strokes at the size, centre of mass and line width of a model's `framing`, keeping their proportions.
export function renderFramed(strokes, size, framing, colour) {
  const sides = [size.width, size.height];
  const spans = sides.map((_, axis) => span(strokes.flat().map((point) => point[axis])));
  const fits = spans.map(({ length }, axis) => Math.max(framing.size * sides[axis] - framing.stroke, 0) / length);
  const scale = fits.some(Number.isFinite) ? Math.min(...fits.filter(Number.isFinite)) : 1; // A dot has no length.
  const shifted = (shift) => {
    const place = (point) => point.map((at, axis) => (at - spans[axis].middle) * scale + sides[axis] / 2 + shift[axis]);
    return render(strokes, size, { place, lineWidth: framing.stroke, colour });
  };
  const shift = centreOfMass(shifted([0, 0])).map((at, axis) => {
    const room = Math.max(sides[axis] - spans[axis].length * scale - framing.stroke, 0) / 2;
    return Math.min(Math.max(framing.centre[axis] * sides[axis] - at, -room), room);
  });
  return shifted(shift);
}

function span(numbers) {
  const [low, high] = [Math.min, Math.max].map((choose) => numbers.reduce((a, b) => choose(a, b)));
  return { middle: (low + high) / 2, length: high - low };
}

function centreOfMass(canvas) {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [x, y, mass] = [0, 0, 0];
  for (let pixel = 0; pixel < width * height; pixel++) {
    const ink = data[4 * pixel + 3];
    x += ink * ((pixel % width) + 0.5);
    y += ink * (Math.floor(pixel / width) + 0.5);
    mass += ink;
  }
  return [x / mass, y / mass];
}
