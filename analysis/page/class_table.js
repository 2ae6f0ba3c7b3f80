// The table of each class's recall and precision, with the lowest recall first.
import { byId, element } from "./elements.js";
import { count, counted, share } from "./format.js";
import { faint, userText } from "./parts.js";
import { column, showSortable } from "./tables.js";

function withBar(value) {
  const bar = element("span", { className: "meter" }, share(value));
  bar.style.setProperty("--share", `${100 * value}%`);
  return bar;
}

function takenFor(rows, { confusion }) {
  const name = userText(confusion.predicted);
  return element("span", { className: "name" }, name, " ", faint(`(${counted(rows, "row")})`));
}

const className = (_, { label }) => userText(label);

const COLUMNS = [
  column("Class", (one) => one.index, className, "ascending"),
  column("Recall", (one) => one.recall, withBar, "ascending"),
  column("Rows", (one) => one.rows, count),
  column("Precision", (one) => one.precision, share, "ascending"),
  column("Most often taken for", (one) => one.confusion?.rows ?? null, takenFor),
];

export function showClassTable({ evaluation, mistakes }) {
  const confusions = new Map(mistakes.by_class.map((each) => [each.label, each]));
  const classes = evaluation.classes.map((scores, index) => {
    return { ...scores, index, confusion: confusions.get(scores.label) };
  });
  showSortable(byId("classes"), classes, COLUMNS, 1);
}
