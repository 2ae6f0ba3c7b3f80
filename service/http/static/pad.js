// The pad of an image editor, which takes strokes and dropped files, and shows a picture.
import { fitted, scaled } from "./canvases.js";
import { clamp, element } from "./elements.js";

const SIDE = 280;

// `started` gets each new stroke, which then grows before each call of `extended`.
export function makePad(encoding, { started, extended, dropped }) {
  const pad = element("canvas", { id: "pad", role: "img", ariaLabel: "The input. Draw here." });
  Object.assign(pad, fitted(encoding, SIDE));
  let stroke = null;

  // A point off the pad is moved to its edge, so that no ink is sent that cannot be seen.
  function pointOf({ offsetX, offsetY }) {
    const zoom = pad.width / pad.clientWidth;
    return { x: clamp(offsetX * zoom, 0, pad.width), y: clamp(offsetY * zoom, 0, pad.height) };
  }
  function endStroke() {
    stroke = null;
  }

  pad.onpointerdown = (event) => {
    if (event.button) return;
    pad.setPointerCapture(event.pointerId);
    stroke = [pointOf(event)];
    started(stroke);
  };
  pad.onpointermove = (event) => {
    if (!stroke) return;
    stroke.push(pointOf(event));
    extended();
  };
  pad.onpointerup = endStroke;
  pad.onpointercancel = endStroke;
  pad.ondragover = (event) => event.preventDefault();
  pad.ondrop = (event) => {
    event.preventDefault();
    dropped(event.dataTransfer.files[0]);
  };
  return pad;
}

// Shows all of a picture in its own proportions. A small one shows its pixels.
export function showOnPad(pad, picture) {
  const zoom = Math.min(pad.width / picture.width, pad.height / picture.height);
  const width = picture.width * zoom;
  const height = picture.height * zoom;
  const source = zoom < 1 ? scaled(picture, { width, height }) : picture;
  const pen = pad.getContext("2d");
  pen.imageSmoothingEnabled = false;
  pen.clearRect(0, 0, pad.width, pad.height);
  pen.drawImage(source, (pad.width - width) / 2, (pad.height - height) / 2, width, height);
}
