// Tells a picture's paper from its ink.
import {
  borderShade,
  cornerShades,
  dilated,
  eroded,
  fitted,
  grey,
  median,
  penOf,
  pixelsOf,
  recoloured,
  scaled,
  shadesOf,
} from "./canvases.js";

// The longer side of a picture as its paper is found, and as it is blurred.
const PAPER_SIDE = 160;
const BLUR_SIDE = 10;
// A patch is paper if it is this many times wider than the model's lines, at the picture's scale.
const PAPER_STROKES = 4;

// Returns whether the ink is dark, if the paper is what has the corners, the edge, or most area.
// A bold figure may cover most of the picture, and a cropped one most of its edge.
export function darkInkVotes(canvas) {
  const shades = shadesOf(canvas, grey);
  const ink = shadeOfDetail(canvas, shades);
  return {
    byCorners: ink < median(cornerShades(shades)),
    byEdge: ink < borderShade(shades),
    byArea: ink < median(shades.values),
  };
}

// Pixels count by how far they stand out from their surroundings, as lines do and shadows do not.
function shadeOfDetail(canvas, { values }) {
  const blurred = scaled(canvas, fitted(canvas, BLUR_SIDE));
  const surroundings = shadesOf(scaled(blurred, canvas), grey);
  let sum = 0;
  let weights = 0;
  for (let pixel = 0; pixel < values.length; pixel++) {
    const weight = (values[pixel] - surroundings.values[pixel]) ** 2;
    sum += weight * values[pixel];
    weights += weight;
  }
  return sum / weights;
}

// Transparency is the paper of a figure that covers less than half, and so is unlike it.
// Otherwise it lies round the paper, and so is like it.
export function onBackdrop(canvas) {
  const { data, width, height } = pixelsOf(canvas);
  let covered = 0;
  let light = 0;
  for (let at = 0; at < data.length; at += 4) {
    const alpha = data[at + 3] / 255;
    covered += alpha;
    light += alpha * Math.max(data[at], data[at + 1], data[at + 2]);
  }
  const isLight = light / covered > 128;
  const isFigure = covered < (width * height) / 2;
  return scaled(canvas, canvas, isLight === isFigure ? "black" : "white");
}

// Subtracts the paper with its shadows, which is what remains once every line is eroded away.
export function withoutPaper(canvas, strokeShare) {
  const radius = (PAPER_STROKES * strokeShare * PAPER_SIDE) / 2;
  const small = scaled(canvas, fitted(canvas, PAPER_SIDE));
  // One pixel more covers the sharp edge of a sheet, which the small copy has blurred.
  const paper = dilated(dilated(eroded(small, radius), radius), 1);
  const result = scaled(paper, canvas);
  const pen = penOf(result);
  for (const blend of ["darken", "difference"]) {
    pen.globalCompositeOperation = blend;
    pen.drawImage(canvas, 0, 0);
  }
  return result;
}

// Makes the paper black as if it were of one shade, so that a wide figure keeps all of its own.
export function withoutPlainPaper(canvas) {
  const paper = Math.min(...cornerShades(shadesOf(canvas)));
  return recoloured(canvas, (value) => (255 * (value - paper)) / (255 - paper));
}
