// Lifts the ink of an upload from its paper, as a figure for framing.js.
import { inkBox } from "./blobs.js";
import {
  blank,
  borderShade,
  dilated,
  eroded,
  fitted,
  grey,
  inverted,
  median,
  penOf,
  pixelsOf,
  recoloured,
  scaled,
  shadesOf,
} from "./canvases.js";

// The longer side of a picture as it is worked on, as its paper is found, and as it is blurred.
const WORKING_SIDE = 640;
const PAPER_SIDE = 160;
const BLUR_SIDE = 10;
// A patch is paper if it is this many times wider than the model's lines, at the picture's scale.
const PAPER_STROKES = 4;
// Fewer pixels than this do not set the ink's shade.
const PEAK_PIXELS = 100;
const MIN_CONTRAST = 16;
// Of a figure's lines end to end, in lengths of its side. A scene or a page of text has more.
const MAX_LINE_LENGTH = 12;
// The shares of the contrast that become black and white. Ink in a shadow has less than all of it.
const BLACK_POINT = 0.2;
const WHITE_POINT = 0.7;

// Returns null unless the picture has one figure on plain paper.
// The figure's `isInverted` says whether that paper is unlike the model's.
export function uploadedFigure(picture, { encoding, framing }) {
  const opaque = onBackdrop(scaled(picture, fitted(picture, WORKING_SIDE)));
  const isDark = hasDarkInk(opaque);
  const isInverted = isDark === (encoding.background === "black");

  let light = isDark ? inverted(opaque) : opaque;
  // Inverted colours would mean nothing to the model.
  if (encoding.channels === 1 || isInverted) light = recoloured(light, (_, shade) => shade);
  const figureSide = framing.size * Math.max(encoding.width, encoding.height);
  const ink = stretched(withoutPaper(light, framing.stroke / figureSide));
  if (!ink) return null;
  const figure = asFigure(ink);
  if (figure.lineLength > MAX_LINE_LENGTH * Math.max(figure.width, figure.height)) return null;
  return { ...figure, isInverted };
}

// Pixels count by how far they stand out from their surroundings, as lines do and shadows do not.
function hasDarkInk(canvas) {
  const shades = shadesOf(canvas, grey);
  // A bold figure may cover most of the picture, and a cropped one most of its edge.
  // Where the two disagree, the lighter is the likelier paper.
  const paper = Math.max(median(shades.values), borderShade(shades));
  const blurred = scaled(canvas, fitted(canvas, BLUR_SIDE));
  const surroundings = shadesOf(scaled(blurred, canvas), grey);
  let balance = 0;
  for (let pixel = 0; pixel < shades.values.length; pixel++) {
    const shade = shades.values[pixel];
    const standsOut = Math.abs(shade - surroundings.values[pixel]);
    balance += (shade - paper) * standsOut ** 2;
  }
  return balance < 0;
}

// Transparency is the paper of a figure that covers less than half, and so is unlike it.
// Otherwise it lies round the paper, and so is like it.
function onBackdrop(canvas) {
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
function withoutPaper(canvas, strokeShare) {
  const radius = (PAPER_STROKES * strokeShare * PAPER_SIDE) / 2;
  const small = scaled(canvas, fitted(canvas, PAPER_SIDE));
  const paper = dilated(eroded(small, radius), radius);
  const result = scaled(paper, canvas);
  const pen = penOf(result);
  pen.globalCompositeOperation = "difference";
  pen.drawImage(canvas, 0, 0);
  return result;
}

// Returns the picture with black paper and ink at full strength, or null if it has no ink.
function stretched(canvas) {
  const shades = shadesOf(canvas);
  const paper = Math.min(median(shades.values), borderShade(shades));
  const peak = shades.values.toSorted().at(-PEAK_PIXELS);
  const contrast = peak - paper;
  if (contrast < MIN_CONTRAST) return null;
  const black = paper + BLACK_POINT * contrast;
  const white = paper + WHITE_POINT * contrast;
  return recoloured(canvas, (value) => (255 * (value - black)) / (white - black));
}

function asFigure(ink) {
  const { left, top, right, bottom } = inkBox(shadesOf(ink));
  const width = right - left;
  const height = bottom - top;

  function cropped(margin) {
    const canvas = blank({ width: width + 2 * margin, height: height + 2 * margin }, "black");
    penOf(canvas).drawImage(ink, left, top, width, height, margin, margin, width, height);
    return canvas;
  }
  const { stroke, lineLength } = measureLines(shadesOf(cropped(1)));

  // Lines are widened first, since a thin one fades as it shrinks.
  function render(scale, lineWidth) {
    const wanted = lineWidth / Math.max(scale.x, scale.y);
    const margin = Math.max(Math.round((wanted - stroke) / 2), 0);
    const bold = dilated(cropped(margin), margin);
    return scaled(bold, { width: bold.width * scale.x, height: bold.height * scale.y });
  }
  return { width, height, stroke, lineLength, render };
}

// A line's area is its width times half of its outline. The export measures it in the same way.
function measureLines({ values, width }) {
  let area = 0;
  let outline = 0;
  for (let pixel = width; pixel < values.length; pixel++) {
    const across = values[pixel] - values[pixel - 1];
    const down = values[pixel] - values[pixel - width];
    area += values[pixel];
    outline += Math.hypot(across, down);
  }
  return { stroke: (2 * area) / outline, lineLength: outline / 255 / 2 };
}
