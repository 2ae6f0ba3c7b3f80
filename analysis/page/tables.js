// Tables whose first column heads its row.
import { element } from "./elements.js";

const OPPOSITE = { ascending: "descending", descending: "ascending" };

export function tableRow(heading, cells) {
  const data = cells.map((cell) => element("td", {}, cell));
  return element("tr", {}, element("th", { scope: "row" }, heading), ...data);
}

export function headingRow(titles) {
  return element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title)));
}

// `value` gives the number that an item sorts by, or null. `show` is given it, and the item.
// `firstOrder` is what one press gives, which puts the items that stand out at the top.
export function column(title, value, show, firstOrder = "descending") {
  return { title, value, show, firstOrder };
}

function itemRow(item, columns) {
  const [heading, ...cells] = columns.map(({ value, show }) => {
    return value(item) === null ? "–" : show(value(item), item);
  });
  return tableRow(heading, cells);
}

// Items with no value come last in either order.
function sorted(items, value, order) {
  const sign = order === "ascending" ? 1 : -1;
  const known = items.filter((item) => value(item) !== null);
  const unknown = items.filter((item) => value(item) === null);
  known.sort((one, other) => sign * (value(one) - value(other)));
  return [...known, ...unknown];
}

// Fills a table that sorts by any column, and at first by the one at the index `sortedBy`.
export function showSortable(table, items, columns, sortedBy) {
  const buttons = columns.map(({ title }) => element("button", { type: "button" }, title));
  const headings = headingRow(buttons);
  const body = element("tbody");

  function sortBy(index) {
    const { value, firstOrder } = columns[index];
    const heading = headings.cells[index];
    const order = OPPOSITE[heading.ariaSort] ?? firstOrder;
    for (const each of headings.cells) each.ariaSort = null;
    heading.ariaSort = order;
    body.replaceChildren(...sorted(items, value, order).map((item) => itemRow(item, columns)));
  }

  for (const [index, button] of buttons.entries()) button.onclick = () => sortBy(index);
  table.append(element("thead", {}, headings), body);
  sortBy(sortedBy);
}
