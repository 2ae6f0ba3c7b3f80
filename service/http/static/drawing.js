// Renders strokes. A stroke is a list of points, and a point is {x, y}.
import { blank, penOf } from "./canvases.js";
import { highest, lowest } from "./elements.js";

export function drawStrokes(canvas, strokes, lineWidth, colour) {
  const pen = penOf(canvas);
  pen.strokeStyle = colour;
  pen.lineWidth = lineWidth;
  pen.lineCap = "round";
  pen.lineJoin = "round";
  pen.beginPath();
  for (const points of strokes) {
    // A line of no length would leave no dot.
    pen.moveTo(points[0].x - 0.01, points[0].y);
    for (const { x, y } of points) pen.lineTo(x, y);
  }
  pen.stroke();
}

// Returns strokes as a figure for framing.js.
export function drawnFigure(strokes) {
  const xs = strokes.flat().map((point) => point.x);
  const ys = strokes.flat().map((point) => point.y);
  const left = lowest(xs);
  const top = lowest(ys);
  const width = highest(xs) - left;
  const height = highest(ys) - top;

  function render(scale, lineWidth) {
    const place = ({ x, y }) => ({
      x: (x - left) * scale.x + lineWidth / 2,
      y: (y - top) * scale.y + lineWidth / 2,
    });
    const size = { width: width * scale.x + lineWidth, height: height * scale.y + lineWidth };
    const canvas = blank(size, "black");
    const placed = strokes.map((points) => points.map(place));
    drawStrokes(canvas, placed, lineWidth, "white");
    return canvas;
  }
  return { width, height, stroke: 0, render };
}
