// Shows a model's examples as buttons that load them into its editor.
import { button, byId } from "./elements.js";

export function showExamples(examples, model, editor) {
  const buttons = examples.map((example, n) => {
    const made = button(captionOf(example, model, editor), () => editor.load(example.instance));
    made.ariaLabel = `Example ${n + 1}: ${example.label}`;
    made.title = example.label;
    return made;
  });
  byId("examples").replaceChildren(...buttons);
  byId("examples").parentElement.hidden = !examples.length;
}

function captionOf({ instance, label }, model, editor) {
  if (editor.preview) return editor.preview(instance);
  // A row of tags says little of its sentence.
  if ("tagged_axis" in model && typeof instance === "string") return instance;
  return label;
}
