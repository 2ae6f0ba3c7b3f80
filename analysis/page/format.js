// The report's numbers, as text.
import { percent } from "./elements.js";

export const count = (number) => number.toLocaleString("en");

export function counted(number, noun, plural = `${noun}s`) {
  return number === 1 ? `1 ${noun}` : `${count(number)} ${plural}`;
}

// JSON holds a loss that is not finite as a string.
export const fixed = (number) => Number(number).toFixed(4);

export const share = (number) => percent(number, 2);

export const interval = ([low, high]) => `${share(low)} to ${share(high)}`;

export function signed(text) {
  return Number(text) > 0 ? `+${text}` : text;
}

// Names the rows that an accuracy is of, which may be few of those that were inspected.
export function scoredRows({ rows, evaluation }) {
  return counted(evaluation.rows, evaluation.rows < rows ? "labelled row" : "row");
}
