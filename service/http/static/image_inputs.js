// Turns what an image editor holds into what it shows and sends.
//
// Each function returns {shown, picture, instance, note}: the picture for the pad, the picture at
// the model's size, the request's instance, and a few words on what was done. An upload may add
// `question`, `wasFramed` and `wasInverted`. `input` is the model's, with its `encoding` and any
// `framing`.
import { blank, borderShade, fromPixels, grey, inverted, scaled, shadesOf } from "./canvases.js";
import { drawnFigure, drawStrokes } from "./drawing.js";
import { highest } from "./elements.js";
import { framed } from "./framing.js";
import { leastStroke, uploadedFigure } from "./ink.js";

const FRAMED = "framed as the model's images are";
const AS_IT_IS = { name: "Send it unframed", options: { isFramed: false } };
const INVERTED = { name: "Send it inverted", options: { isInverted: true } };
const NOT_INVERTED = { name: "Send it not inverted", options: { isInverted: false } };
const NO_FIGURE = {
  text: "No single figure on plain paper was found in this image, so it cannot be framed.",
  choices: [AS_IT_IS],
};
const UNREADABLE = {
  text:
    "This browser cannot read this file, so it cannot be framed. " +
    "Unless it already looks like the model's images, save it as PNG or JPEG.",
  choices: [AS_IT_IS],
};
const UNSURE = {
  text:
    "It is not clear which is the figure and which the background. " +
    "Choose the one that shows your figure.",
  choices: [INVERTED, NOT_INVERTED],
};
const SHADES_CHANGE = {
  text:
    "This image has the other background than the model's. " +
    "Inverting it changes its shades and colours, which this model may go by.",
  choices: [INVERTED, AS_IT_IS],
};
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
// Where framing would have to guess, nothing is sent, and the result has a `question`.
export function fromUpload(upload, input) {
  const { bitmap, isFramed, isInverted } = upload;
  if (!input.framing || !isFramed) return unframed(upload, input);
  if (!bitmap) return asking(UNREADABLE, upload, input);
  const figure = uploadedFigure(bitmap, input, isInverted);
  if (!figure) return asking(NO_FIGURE, upload, input);
  if (!figure.isSure) return asking(UNSURE, upload, input);
  const wouldChangeShades = figure.isInverted && input.framing.shaded;
  if (wouldChangeShades && isInverted === null) return asking(SHADES_CHANGE, upload, input);
  return { shown: bitmap, ...fromFigure(figure, input) };
}

// Each choice gets the picture that it would send. One that finds no figure is left out.
function asking({ text, choices }, upload, input) {
  const offered = [];
  for (const choice of choices) {
    const { instance, picture } = fromUpload({ ...upload, ...choice.options }, input);
    if (instance) offered.push({ ...choice, picture });
  }
  if (!offered.length) return asking(NO_FIGURE, upload, input);
  const nothing = fromNothing(input);
  const question = { text, choices: offered };
  return { ...nothing, shown: upload.bitmap ?? nothing.shown, question };
}

function unframed({ file, bitmap, isInverted }, input) {
  const { encoding } = input;
  if (!bitmap) {
    const note = "which this browser cannot show";
    return { ...fromNothing(input), picture: null, instance: file, note };
  }
  if (isInverted) {
    const turned = inverted(scaled(bitmap, encoding));
    const sent = asPng(atModelSize(turned, encoding));
    return { shown: bitmap, ...sent, note: "inverted", wasInverted: true };
  }
  return { shown: bitmap, picture: atModelSize(bitmap, encoding), instance: file };
}

function fromFigure(figure, input) {
  const wasInverted = figure.isInverted;
  const note = wasInverted ? `inverted, and ${FRAMED}` : FRAMED;
  const picture = framed(figure, input, leastStroke(input));
  return { ...asPng(picture), note, wasFramed: true, wasInverted };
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
