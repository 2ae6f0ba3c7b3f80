// Which classes are taken for which: a matrix, and a list of the commonest pairs.
import { byId, element, maxAbs } from "./elements.js";
import { count, counted, scoredRows } from "./format.js";
import { absent, barItems, faint, userText } from "./parts.js";
import { headingRow } from "./tables.js";

// The columns' names are turned on their side if they have more characters than this in all.
const MAX_LEVEL_CHARACTERS = 32;
const MAX_NARROW_COLUMNS = 12;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// `strength` is from 0 to 1.
function cell(rows, kind, strength, title) {
  if (!rows) return element("td");
  const shaded = element("td", { className: kind, title }, count(rows));
  shaded.style.setProperty("--strength", strength);
  return shaded;
}

function rowHeading({ labels, classes }, row) {
  const heading = element("th", { scope: "row" }, userText(labels[row]));
  if (row >= classes.length) heading.append(" ", faint("(not a class)"));
  return heading;
}

// A right cell is shaded by its share of the label's rows, and a wrong one against `mostWrong`.
function matrixRow(matrix, row, mostWrong) {
  const label = matrix.labels[row];
  const total = sum(matrix.counts[row]) + matrix.others[row];
  const cells = matrix.counts[row].map((rows, column) => {
    const title = `${count(rows)} of ${counted(total, "row")} labelled ${label}`;
    if (column === row) return cell(rows, "right", rows / total, `${title}: right`);
    return cell(rows, "wrong", rows / mostWrong, `${title}: taken for ${matrix.classes[column]}`);
  });
  if (matrix.others.some(Boolean)) {
    cells.push(cell(matrix.others[row], "others", 0, "Taken for a class that is not shown"));
  }
  return element("tr", {}, rowHeading(matrix, row), ...cells);
}

function showMatrix(matrix, mostWrong) {
  const names = matrix.classes.map((name) => element("bdi", { title: name }, name));
  if (matrix.others.some(Boolean)) names.push(element("em", {}, "any other"));
  const corner = faint("Labelled ↓", element("br"), "Taken for →");
  const rows = matrix.labels.map((_, row) => matrixRow(matrix, row, mostWrong));
  const table = byId("matrix");
  table.append(element("thead", {}, headingRow([corner, ...names])), element("tbody", {}, ...rows));
  table.style.setProperty("--columns", names.length);
  const characters = sum(names.map((name) => name.textContent.length));
  const longest = maxAbs(names.map((name) => name.textContent.length));
  table.classList.toggle("turned", characters > MAX_LEVEL_CHARACTERS && longest > 2);
  byId("confusions").classList.toggle("wide", names.length > MAX_NARROW_COLUMNS);
}

function matrixNote(inspection) {
  const { rows, unknown_rows, matrix } = inspection.mistakes;
  const notes = [`Of ${scoredRows(inspection)}, ${counted(rows, "is", "are")} wrong.`];
  if (unknown_rows) {
    const have = counted(unknown_rows, "of those has", "of those have");
    notes.push(`${have} a label that is not one of the model's classes.`);
  }
  if (matrix.labels.length < matrix.total_labels) {
    const total = count(matrix.total_labels);
    notes.push(`These are the ${matrix.labels.length} most confused of ${total} labels.`);
  }
  return notes.join(" ");
}

function pairEntry({ label, predicted, rows }) {
  const pair = [userText(label), faint(" taken for "), userText(predicted)];
  return { label: pair, value: rows, text: count(rows) };
}

export function showConfusions(inspection) {
  const { confusions } = inspection.evaluation;
  if (!confusions.length) {
    byId("confusions").replaceChildren(absent(`No confusions in ${scoredRows(inspection)}.`));
    return;
  }
  byId("matrix-note").textContent = matrixNote(inspection);
  showMatrix(inspection.mistakes.matrix, confusions[0].rows);
  byId("commonest").append(...barItems(confusions.map(pairEntry)));
}
