// Says what the page holds of the user's data, for someone who is about to pass it on.
import { byId } from "./elements.js";
import { counted } from "./format.js";

export function showContents({ layers, mistakes, warnings }) {
  const wrongRows = mistakes?.most_confident ?? [];
  const held = ["its file's name", "totals", "one row's gates and outputs"];
  if (mistakes) held.push("labels");
  if (wrongRows.some((row) => row.content)) {
    held.push(`the place and the content of ${counted(wrongRows.length, "wrong row")}`);
  } else if (wrongRows.length) {
    held.push(`the place of ${counted(wrongRows.length, "wrong row")}`);
  }
  if (layers.some((layer) => layer.opening_words.length)) held.push("the words that it lists");
  if (warnings.length) held.push("any value that a warning quotes");
  const list = new Intl.ListFormat("en").format(held);
  byId("contents").textContent = `Of the data, this page holds only ${list}.`;
}
