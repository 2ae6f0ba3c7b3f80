// Makes elements. Text only ever goes in as text, so a label or a column's name cannot be markup.

export function byId(id) {
  return document.getElementById(id);
}

export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

export function button(text, onclick) {
  return element("button", { type: "button", onclick }, text);
}

// Returns a bar that is filled to a share from 0 to 1.
export function shareBar(share) {
  const bar = element("span", { className: "share" });
  bar.style.setProperty("--share", percent(share));
  return bar;
}

// Leaves equal children alone, so that they keep the focus and are not announced again.
export function setChildren(parent, children) {
  const changed = parent.cloneNode();
  changed.append(...children);
  if (!changed.isEqualNode(parent)) parent.replaceChildren(...changed.childNodes);
}

export function percent(share, digits = 1) {
  return `${(100 * share).toFixed(digits)}%`;
}

export function brief(number) {
  return String(Number(number.toPrecision(2)));
}

export function mean(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
}

// Math.min and Math.max take too few arguments for a large array.
export function lowest(numbers) {
  return numbers.reduce((a, b) => Math.min(a, b), Infinity);
}

export function highest(numbers) {
  return numbers.reduce((a, b) => Math.max(a, b), -Infinity);
}

export function maxAbs(numbers) {
  return numbers.reduce((max, number) => Math.max(max, Math.abs(number)), 0);
}

export function clamp(number, low, high) {
  return Math.max(Math.min(number, high), low);
}
