// Turns what an image editor holds into what it shows and sends.
//
// Each function returns {shown, picture, instance, note}: the picture for the pad, the picture at
// the model's size, the request's instance, and a few words on what was done. An upload may add
// `warning`, `wasFramed` and `wasInverted`. `input` is the model's, with its `encoding` and any
// `framing`.
import { blank, borderShade, fromPixels, grey, inverted, scaled, shadesOf } from "./canvases.js";
import { drawnFigure, drawStrokes } from "./drawing.js";
import { highest } from "./elements.js";
import { framed } from "./framing.js";
import { leastStroke, uploadedFigure } from "./ink.js";

const FRAMED = "framed as the model's images are";
const NO_FIGURE = "No single figure on plain paper was found in this image, so it was not framed.";
const UNREADABLE =
  "This browser cannot read this file, so it was not framed. " +
  "Unless it already looks like the model's images, save it as PNG or JPEG.";
const UNSURE =
  "It is not clear which is the figure and which the background. " +
  "If what was sent has them the wrong way round, press Invert.";
const SHADES_CHANGED =
  "This image was inverted to match the model's background. " +
  "That changes its shades and colours, which this model may go by.";
const FAINT_INK = 64;

function asPng(picture) {
  const [, b64] = picture.toDataURL().split(",");
  return { picture, instance: { b64 } };
}

function atModelSize(picture, encoding) {
  return scaled(picture, encoding, encoding.background);
}

export function fromNothing({ encoding }) {
  const picture = blank(encoding, encoding.background);
  return { shown: picture, picture, instance: null };
}

export function fromStrokes(strokes, pad, input) {
  const { encoding, framing } = input;
  const zoom = pad.width / encoding.width;
  const lineWidth = Math.max(Math.max(pad.width, pad.height) / 13, zoom * 1.2);
  const colour = encoding.background === "black" ? "white" : "black";
  const shown = blank(pad, encoding.background);
  drawStrokes(shown, strokes, lineWidth, colour);
  if (!framing) return { shown, ...asPng(atModelSize(shown, encoding)) };
  return { shown, ...asPng(framed(drawnFigure(strokes), input)), note: FRAMED };
}

// Another version's example may have another size or scale, so its picture is sent for its values.
export function fromExample(example, { encoding }) {
  const shown = pictureOfRow(example.values, example.encoding);
  const isOwn = JSON.stringify(example.encoding) === JSON.stringify(encoding);
  if (isOwn) return { shown, picture: shown, instance: example.values };
  return { shown, ...asPng(atModelSize(shown, encoding)) };
}

// An upload is {file, bitmap, isFramed, isInverted}. Its bitmap is null if it cannot be decoded.
// `isInverted` is null until the user chooses, and meanwhile framing inverts what needs it.
export function fromUpload({ file, bitmap, isFramed, isInverted }, input) {
  const { encoding, framing } = input;
  if (!bitmap) {
    const note = "which this browser cannot show";
    const warning = framing ? UNREADABLE : null;
    return { ...fromNothing(input), picture: null, instance: file, note, warning };
  }
  const triesFraming = Boolean(framing) && isFramed;
  const figure = triesFraming && uploadedFigure(bitmap, input, isInverted);
  if (figure) return { shown: bitmap, ...fromFigure(figure, input) };
  const warning = triesFraming ? NO_FIGURE : null;
  if (isInverted) {
    const turned = inverted(scaled(bitmap, encoding));
    const sent = asPng(atModelSize(turned, encoding));
    return { shown: bitmap, ...sent, note: "inverted", warning, wasInverted: true };
  }
  return { shown: bitmap, picture: atModelSize(bitmap, encoding), instance: file, warning };
}

function fromFigure(figure, input) {
  const wasInverted = figure.isInverted;
  const note = wasInverted ? `inverted, and ${FRAMED}` : FRAMED;
  let warning = null;
  if (!figure.isSure) warning = UNSURE;
  else if (wasInverted && input.framing.shaded) warning = SHADES_CHANGED;
  const picture = framed(figure, input, leastStroke(input));
  return { ...asPng(picture), note, warning, wasFramed: true, wasInverted };
}

// Returns whether a picture has the size and the background of the model's own images.
export function hasOwnForm(bitmap, { encoding }) {
  if (bitmap.width !== encoding.width || bitmap.height !== encoding.height) return false;
  const ink = inkOf(atModelSize(bitmap, encoding), encoding);
  return borderShade(ink) < FAINT_INK / 2 && highest(ink.values) >= FAINT_INK;
}

// Returns whether a picture is lost in the background, or has the opposite of a plain one.
// The server cannot always tell, since a blank image may be close to a model's data.
export function looksInverted(picture, { encoding, framing }) {
  const ink = inkOf(picture, encoding);
  if (highest(ink.values) < FAINT_INK) return true;
  return Boolean(framing) && borderShade(ink) > 128;
}

// Returns each pixel's distance from the model's background.
function inkOf(picture, { background }) {
  return shadesOf(background === "black" ? picture : inverted(picture), grey);
}

export function pictureOfRow(values, encoding) {
  const { width, height, black, white } = encoding;
  const pixels = new ImageData(width, height);
  pixels.data.fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < 3; channel++) {
      const value = values[placeInRow(pixel, channel, encoding)];
      pixels.data[4 * pixel + channel] = (255 * (value - black)) / (white - black);
    }
  }
  return fromPixels(pixels);
}

function placeInRow(pixel, channel, encoding) {
  if (encoding.channels === 1) return pixel;
  if (encoding.channels_last) return 3 * pixel + channel;
  return channel * encoding.width * encoding.height + pixel;
}
