// The report's numbers, as text.
import { percent } from "./elements.js";

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// JSON holds an infinite loss as a string.
export const fixed = (number) => Number(number).toFixed(4);

export const share = (number) => percent(number, 2);
