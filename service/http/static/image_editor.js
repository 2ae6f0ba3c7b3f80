// The editor of an image model: a pad to draw on, which also shows an upload or an example.
import { copyOf } from "./canvases.js";
import { button, element } from "./elements.js";
import {
  fromExample,
  fromNothing,
  fromStrokes,
  fromUpload,
  hasOwnForm,
  looksInverted,
  pictureOfRow,
} from "./image_inputs.js";
import { makePad, showOnPad } from "./pad.js";

const FILE_TYPES = "image/png,image/jpeg,image/webp,image/bmp,image/gif,image/tiff";

export function imageEditor(input, changed) {
  const { encoding, framing } = input;
  // One of {}, {strokes}, {example} and {upload}.
  let content = {};
  let prepared = {};

  const pad = makePad(encoding, {
    // A first stroke replaces an example or an upload.
    started: (stroke) => set({ strokes: [...(content.strokes ?? []), stroke] }),
    extended: () => set(content),
    dropped: open,
  });
  const picker = element("input", { type: "file", accept: FILE_TYPES, hidden: true });
  picker.onchange = async () => {
    await open(picker.files[0]);
    picker.value = "";
  };
  const frame = button("Frame", () => {
    changeUpload({ isFramed: !content.upload.isFramed, isInverted: null });
  });
  const invert = button("Invert", () => changeUpload({ isInverted: !prepared.wasInverted }));
  const toolbar = element(
    "div",
    { className: "row" },
    button("Clear", () => set({})),
    button("Upload", () => picker.click()),
    frame,
    invert,
    picker,
  );
  const advice = element(
    "p",
    { className: "caution", hidden: true },
    `The model's images are on ${encoding.background}. `,
    "If this one is the other way round, invert it.",
  );
  const question = element("div", { id: "question", className: "stack", role: "status" });
  const sent = element("figure", { id: "sent" });

  // The bytes are copied, since the file may change on disk. One that cannot be read is refused as
  // an empty one is.
  async function open(picked) {
    if (!picked) return;
    const bytes = await picked.arrayBuffer().catch(() => "");
    const file = new File([bytes], picked.name);
    const bitmap = await createImageBitmap(file).catch(() => null);
    const isFramed = !bitmap || !hasOwnForm(bitmap, input);
    set({ upload: { file, bitmap, isFramed, isInverted: null } });
  }

  function changeUpload(options) {
    set({ upload: { ...content.upload, ...options } });
  }

  function prepare({ strokes, example, upload }) {
    if (strokes) return fromStrokes(strokes, pad, input);
    if (example) return fromExample(example, input);
    if (upload) return fromUpload(upload, input);
    return fromNothing(input);
  }

  function set(newContent) {
    content = newContent;
    const { upload } = content;
    prepared = prepare(content);
    const { shown, picture, instance, note } = prepared;
    showOnPad(pad, shown);
    showOptions(upload);
    showQuestion(prepared.question);
    sent.hidden = !instance;
    sent.replaceChildren(...sentFigure(picture, note));
    if (!instance) {
      changed(null);
      return;
    }
    const subject = upload ? `"${upload.file.name}"` : "The image";
    const unusual = Boolean(upload?.bitmap) && looksInverted(picture, input);
    changed({ instance, subject, picture, unusual });
  }

  function showOptions(upload) {
    const canChange = Boolean(upload?.bitmap) && !prepared.question;
    frame.hidden = !canChange || !framing;
    frame.ariaPressed = Boolean(upload?.isFramed);
    invert.hidden = !canChange;
    invert.ariaPressed = Boolean(prepared.wasInverted);
  }

  function showQuestion(asked) {
    question.hidden = !asked;
    if (!asked) return;
    const text = element("p", { className: "caution" }, asked.text);
    const choices = element("div", { className: "row" }, ...asked.choices.map(choiceButton));
    question.replaceChildren(text, choices);
  }

  function choiceButton({ name, options, picture }) {
    const node = button(name, () => changeUpload(options));
    if (picture) node.prepend(copyOf(picture));
    return node;
  }

  function showUnusual(isUnusual) {
    const isAsUploaded = !prepared.wasFramed && !prepared.wasInverted;
    advice.hidden = !isUnusual || invert.hidden || !isAsUploaded;
  }

  set({});
  return {
    title: "Draw, or upload",
    node: element("div", { className: "stack" }, pad, toolbar, question, advice, sent),
    preview: (values) => pictureOfRow(values, encoding),
    load: (values) => set({ example: { values, encoding } }),
    save: () => content,
    restore: set,
    fieldFor: () => toolbar,
    showUnusual,
  };
}

function sentFigure(picture, note) {
  const text = note ? `What was sent, ${note}` : "What was sent";
  const caption = element("figcaption", { className: "faint" }, text);
  if (!picture) return [caption];
  const canvas = copyOf(picture);
  canvas.role = "img";
  canvas.ariaLabel = "What was sent";
  return [canvas, caption];
}
