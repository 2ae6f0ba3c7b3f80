// Lifts the ink of an upload from its paper, as a figure for framing.js.
import { inkBox, isWithin, largestBlob, wholeBox } from "./blobs.js";
import {
  blank,
  borderShade,
  cornerShades,
  dilated,
  fitted,
  inverted,
  median,
  penOf,
  recoloured,
  scaled,
  shadesOf,
} from "./canvases.js";
import { darkInkVotes, onBackdrop, withoutPaper, withoutPlainPaper } from "./paper.js";

// The longer side of a picture as it is worked on.
const WORKING_SIDE = 640;
// Fewer pixels than this do not set the ink's shade.
const PEAK_PIXELS = 100;
const MIN_CONTRAST = 16;
// Of a figure's lines end to end, in lengths of its side. A scene or a page of text has more.
const MAX_LINE_LENGTH = 12;
// Of a figure's side. Wider lines make a solid shape.
const MAX_LINE_WIDTH = 0.27;
// Of the box round it. A tilted sheet fills more than this, and a bold digit seldom does.
const MIN_SHEET_FILL = 0.6;
// The length of the lines on it, in sides of their figure. More are likelier a thing's texture.
const MAX_SHEET_LINES = 6;
// The shares of the contrast that become black and white. Ink in a shadow has less than all of it.
const INK_POINTS = [0.2, 0.7];
// The same for finding a shaded figure, whose dim parts belong to it too.
const SHADED_POINTS = [0.08, 0.2];

// Returns null unless the picture has one figure on plain paper.
// The figure's `isInverted` says whether that paper is unlike the model's, and is `chosen` if that
// is not null. Its `isSure` is false if that was a guess which may well be wrong.
export function uploadedFigure(picture, input, chosen) {
  const opaque = onBackdrop(scaled(picture, fitted(picture, WORKING_SIDE)));
  const isOnBlack = input.encoding.background === "black";
  let ink = { isDark: chosen === isOnBlack, isSure: true };
  if (chosen === null) ink = findInk(inGrey(opaque), input);
  const isInverted = ink.isDark === isOnBlack;

  let light = asLight(opaque, ink.isDark);
  // Inverted colours would mean nothing to the model.
  if (input.encoding.channels === 1 || isInverted) light = inGrey(light);
  const figure = input.framing.shaded ? shadedFigure(light) : inkFigure(light, input);
  if (!figure || figure.lineLength > MAX_LINE_LENGTH * sideOf(figure)) return null;
  return { ...figure, isInverted, isSure: ink.isSure };
}

// Returns the width of the model's lines, as a share of its figures' side.
function strokeShare({ encoding, framing }) {
  return framing.stroke / (framing.size * Math.max(encoding.width, encoding.height));
}

function hasLines(input) {
  return !input.framing.shaded && strokeShare(input) <= MAX_LINE_WIDTH;
}

// Returns the width that an upload's lines are widened to, in the model's pixels.
// Shapes that are not lines may differ in just that, so they are only kept from fading.
export function leastStroke(input) {
  return hasLines(input) ? input.framing.stroke : input.framing.stroke / 2;
}

// Returns {isDark, isSure}.
function findInk(canvas, input) {
  const { byCorners, byEdge, byArea } = darkInkVotes(canvas);
  if (hasLines(input)) {
    if (isSheet(asLight(canvas, byCorners), input)) return { isDark: !byCorners, isSure: false };
    return { isDark: byCorners, isSure: byCorners === byEdge && byEdge === byArea };
  }
  // The model's own shapes may cover most of a picture, and reach its edge.
  if (byCorners === byEdge) return { isDark: byCorners, isSure: true };
  const isDark = input.encoding.background === "white";
  return { isDark, isSure: isDark === byCorners };
}

// Returns whether the light part of a picture is a sheet on a table, with lines drawn on it.
function isSheet(light, input) {
  const lightPart = stretched(light, INK_POINTS);
  if (!lightPart) return true;
  const sheet = largestBlob(shadesOf(lightPart));
  const size = { width: sheet.right - sheet.left, height: sheet.bottom - sheet.top };
  if (sheet.area < MIN_SHEET_FILL * size.width * size.height) return false;
  // A lesser part that runs off the picture is likelier to be a shadow.
  const isLesser = sheet.area < (light.width * light.height) / 2;
  if (isLesser && !isWithin(sheet, wholeBox(light))) return false;
  const drawn = inkFigure(inverted(light), input);
  if (!drawn || !isWithin(drawn.box, sheet)) return false;
  const side = sideOf(drawn);
  return drawn.stroke <= MAX_LINE_WIDTH * side && drawn.lineLength <= MAX_SHEET_LINES * side;
}

function asLight(canvas, hasDarkInk) {
  return hasDarkInk ? inverted(canvas) : canvas;
}

function inGrey(canvas) {
  return recoloured(canvas, (_, shade) => shade);
}

function sideOf({ width, height }) {
  return Math.max(width, height);
}

function inkFigure(light, input) {
  const ink = stretched(withoutPaper(light, strokeShare(input)), INK_POINTS);
  return ink && asFigure(ink);
}

function shadedFigure(light) {
  const shaded = withoutPlainPaper(light);
  const ink = stretched(shaded, SHADED_POINTS);
  return ink && asFigure(ink, shaded);
}

// Returns the picture with black paper and ink at full strength, or null if it has no ink.
function stretched(canvas, [blackPoint, whitePoint]) {
  const shades = shadesOf(canvas);
  const paper = Math.min(median(shades.values), borderShade(shades), median(cornerShades(shades)));
  const peak = shades.values.toSorted().at(-PEAK_PIXELS);
  const contrast = peak - paper;
  if (contrast < MIN_CONTRAST) return null;
  const black = paper + blackPoint * contrast;
  const white = paper + whitePoint * contrast;
  return recoloured(canvas, (value) => (255 * (value - black)) / (white - black));
}

// The figure is found and measured in `ink`, and drawn from `shown`.
function asFigure(ink, shown = ink) {
  const box = inkBox(shadesOf(ink));
  const { left, top, right, bottom } = box;
  const width = right - left;
  const height = bottom - top;

  function cropped(source, margin) {
    const canvas = blank({ width: width + 2 * margin, height: height + 2 * margin }, "black");
    penOf(canvas).drawImage(source, left, top, width, height, margin, margin, width, height);
    return canvas;
  }
  const { stroke, lineLength } = measureLines(shadesOf(cropped(ink, 1)));

  // Lines are widened first, since a thin one fades as it shrinks.
  function render(scale, lineWidth) {
    const wanted = lineWidth / Math.max(scale.x, scale.y);
    const margin = Math.max(Math.round((wanted - stroke) / 2), 0);
    const bold = dilated(cropped(shown, margin), margin);
    return scaled(bold, { width: bold.width * scale.x, height: bold.height * scale.y });
  }
  return { width, height, stroke, lineLength, render, box };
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
