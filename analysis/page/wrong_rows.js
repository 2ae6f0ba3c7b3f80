// The rows that the model gets most confidently wrong.
import { byId, element } from "./elements.js";
import { share } from "./format.js";
import { faint, userText } from "./parts.js";

function wrongItem(row) {
  const answer = element("p", {}, userText(row.label), faint(" taken for "));
  answer.append(userText(row.predicted), faint(` at ${share(row.confidence)}`));
  const place = element("p", { className: "place faint" }, userText(row.place));
  const item = element("li", {}, answer, place);
  if (row.content?.png) {
    const src = `data:image/png;base64,${row.content.png}`;
    item.prepend(element("img", { src, alt: row.place }));
  } else if (row.content) {
    item.append(element("q", {}, userText(row.content.text)));
  }
  return item;
}

export function showWrongRows({ mistakes }) {
  const rows = mistakes.most_confident;
  const isShown = rows.some((row) => row.content);
  byId("wrong").hidden = !rows.length;
  byId("rows-shown").hidden = !isShown;
  byId("rows-not-shown").hidden = isShown;
  byId("unknown-left-out").hidden = !mistakes.unknown_rows;
  byId("wrong-rows").append(...rows.map(wrongItem));
}
