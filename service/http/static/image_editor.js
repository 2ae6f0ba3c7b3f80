// The editor of an image model: a pad to draw on, which also shows an upload or an example.
import { render, renderFramed } from "./drawing.js";
import { element, maxAbs, mean } from "./elements.js";

const PAD = 280;
const FAINT_INK = 0.25;
const FILE_TYPES = "image/png,image/jpeg,image/webp,image/bmp,image/gif,image/tiff";

function scaled(picture, { width, height }, background = "transparent") {
  const canvas = element("canvas", { width, height });
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: background, imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  if (picture) pen.drawImage(picture, 0, 0, width, height);
  return canvas;
}

// What is transparent stays so.
function inverted(canvas) {
  const pen = canvas.getContext("2d");
  const pixels = pen.getImageData(0, 0, canvas.width, canvas.height);
  pixels.data.forEach((value, at) => (pixels.data[at] = at % 4 === 3 ? value : 255 - value));
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

// Whether a picture is lost in the background, or, where that should be plain, has the opposite one.
// The server cannot always tell, since a blank image may be close to a model's data.
function looksInverted(canvas, { encoding: { width, height, background }, framing }) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const light = Array.from({ length: width * height }, (_, pixel) => mean(data.slice(4 * pixel, 4 * pixel + 3)) / 255);
  const ink = light.map((share) => (background === "black" ? share : 1 - share));
  const corners = [0, width - 1, -width, -1].map((pixel) => ink.at(pixel));
  return maxAbs(ink) < FAINT_INK || Boolean(framing && corners.every((share) => share > 0.5));
}

function pictureOfRow(values, { width, height, channels, channels_last: channelsLast, black, white }) {
  const pixels = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const at = (c) => (channels === 1 ? pixel : channelsLast ? 3 * pixel + c : c * width * height + pixel);
    pixels.data.set([...[0, 1, 2].map((c) => ((values[at(c)] - black) * 255) / (white - black)), 255], 4 * pixel);
  }
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

export function imageEditor({ encoding, framing }, changed) {
  const { width, height, background } = encoding;
  const [zoom, colour] = [PAD / Math.max(width, height), background === "black" ? "white" : "black"];
  const padSize = { width: Math.round(width * zoom), height: Math.round(height * zoom) };
  const pad = element("canvas", { ...padSize, id: "pad", role: "img", ariaLabel: "The input. Draw here." });
  const sent = element("canvas", { width, height, role: "img", ariaLabel: "What was sent" });
  const caption = element("figcaption", { className: "faint" });
  const sentFigure = element("figure", { id: "sent" }, sent, caption);
  const advice = element("p", { className: "caution", hidden: true });
  advice.append(`The model's images are on ${background}. If this one is the other way round, invert it.`);

  // One of {}, {strokes}, {values, picture, encoding} for an example, and {file, picture, isInverted}.
  let content;

  // Returns the picture for the pad, the same at the model's size, the instance, and a few words on it.
  function prepare({ strokes, values, file, picture, isInverted, encoding: itsEncoding }) {
    const small = (whole) => scaled(whole, encoding, background);
    const asPng = (canvas) => ({ picture: canvas, instance: { b64: canvas.toDataURL().split(",")[1] } });
    if (strokes) {
      const pen = { place: (point) => point, lineWidth: Math.max(PAD / 13, zoom * 1.2), colour };
      const shown = scaled(render(strokes, padSize, pen), padSize, background);
      const drawn = framing ? renderFramed(strokes, encoding, framing, colour) : shown;
      return { shown, ...asPng(small(drawn)), note: framing ? ", framed as the model's images are" : "" };
    }
    if (isInverted) {
      const [shown, turned] = [padSize, encoding].map((size) => inverted(scaled(picture, size)));
      return { shown, ...asPng(small(turned)), note: ", inverted" };
    }
    // Another version's example may have another size or scale, so its picture is sent and not its values.
    if (values && JSON.stringify(itsEncoding) !== JSON.stringify(encoding)) {
      return { shown: picture, ...asPng(small(picture)), note: "" };
    }
    const note = file && !picture ? ", which this browser cannot show" : "";
    return { shown: picture ?? small(null), picture: small(picture), instance: values ?? file, note };
  }

  function set(newContent) {
    content = newContent;
    const { shown, picture, instance, note } = prepare(content);
    const pen = Object.assign(pad.getContext("2d"), { imageSmoothingEnabled: !content.values });
    pen.clearRect(0, 0, pad.width, pad.height);
    pen.drawImage(shown, 0, 0, pad.width, pad.height);
    sent.getContext("2d").drawImage(picture, 0, 0);
    caption.textContent = `What was sent${note}`;
    sentFigure.hidden = !instance;
    invert.hidden = !(content.file && content.picture);
    invert.ariaPressed = Boolean(content.isInverted);
    const subject = content.file ? `"${content.file.name}"` : "The image";
    const unusual = !invert.hidden && looksInverted(picture, { encoding, framing });
    changed(instance ? { instance, subject, picture, unusual } : null);
  }

  // A point off the pad is moved to its edge, so that no ink is sent that cannot be seen.
  const onPad = (offset, side) => Math.min(Math.max((offset * pad.width) / pad.clientWidth, 0), side);
  const pointOf = (event) => [onPad(event.offsetX, pad.width), onPad(event.offsetY, pad.height)];
  let stroke = null;
  pad.onpointerdown = (event) => {
    if (event.button) return;
    pad.setPointerCapture(event.pointerId);
    stroke = [pointOf(event)];
    set({ strokes: [...(content.strokes ?? []), stroke] }); // A first stroke replaces an example or an upload.
  };
  pad.onpointermove = (event) => stroke && (stroke.push(pointOf(event)), set(content));
  pad.onpointerup = pad.onpointercancel = () => (stroke = null);

  // The bytes are copied, since the file may change on disk. One that cannot be read is refused as an empty one is.
  async function upload(picked) {
    if (!picked) return;
    const file = new File([await picked.arrayBuffer().catch(() => "")], picked.name);
    set({ file, picture: await createImageBitmap(file).catch(() => null) });
  }
  const picker = element("input", { type: "file", accept: FILE_TYPES, hidden: true });
  picker.onchange = () => upload(picker.files[0]).then(() => (picker.value = ""));
  pad.ondragover = (event) => event.preventDefault();
  pad.ondrop = (event) => (event.preventDefault(), upload(event.dataTransfer.files[0]));

  const button = (text, onclick) => element("button", { type: "button", onclick }, text);
  const invert = button("Invert", () => set({ ...content, isInverted: !content.isInverted }));
  const buttons = [button("Clear", () => set({})), button("Upload an image", () => picker.click()), invert];
  const toolbar = element("div", { className: "row" }, ...buttons, picker);
  set({});
  return {
    title: "Draw, or upload",
    node: element("div", { className: "stack" }, pad, toolbar, advice, sentFigure),
    preview: (values) => pictureOfRow(values, encoding),
    load: (values) => set({ values, encoding, picture: pictureOfRow(values, encoding) }),
    save: () => content,
    restore: set,
    fieldFor: () => toolbar,
    showUnusual: (isUnusual) => (advice.hidden = !isUnusual || invert.hidden || Boolean(content.isInverted)),
  };
}
