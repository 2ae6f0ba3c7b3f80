// Chooses the way to make an input for each kind of model.
//
// An editor calls `changed` with {instance, subject}, or with null when it is empty. `subject`
// names the input in a message. An image also has its `picture`, and may be plainly `unusual`.
// An editor has a `title`, a `node`, and these:
//   load(instance)          takes an example, or its `typical` instance.
//   preview(instance)       may picture an example.
//   save(), restore(saved)  carry what the user made to an editor of the same title.
//   fieldFor(message)       returns the element that an error is about.
import { tensorEditor, textEditor } from "./box_editors.js";
import { imageEditor } from "./image_editor.js";
import { jsonEditor } from "./json_editor.js";
import { tableEditor } from "./table_editor.js";

export function editorFor({ input, inputs, axes }, changed) {
  const { kind } = inputs[0].encoding;
  if (kind === "text") return textEditor(inputs[0], changed);
  if (!input || axes.length) return jsonEditor(inputs, axes, changed);
  if (kind === "table") return tableEditor(input, changed);
  if (input.ids.length) return jsonEditor(inputs, axes, changed);
  if (kind === "image") return imageEditor(input, changed);
  return tensorEditor(input, changed);
}
