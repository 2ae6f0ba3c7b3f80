// Making elements. Text only ever goes in as text, so a label or a column's name cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

export const brief = (number) => String(Number(number.toPrecision(2)));

export const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;

export const maxAbs = (numbers) => numbers.reduce((max, number) => Math.max(max, Math.abs(number)), 0);
