// An axis runs from the value `start`, at the left or the bottom, to `end`.
// Each of its ticks has a value and a text.

const MAX_ROUND_STEPS = 5;
const MAX_INDEX_TICKS = 12;

// Returns the least of 1, 2, 5, 10 and the like, above or below 1, that is at least this.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((digit) => digit * power).find((step) => step >= least);
}

function ticksAt(first, last, step, format) {
  const ticks = [];
  for (let steps = first; steps <= last; steps++) {
    const value = steps * step;
    ticks.push({ value, text: format(value) });
  }
  return ticks;
}

// Returns an axis that spans these values, with round ticks at its ends.
// `format` is given a tick's value, and the number of decimals that tells the ticks apart.
export function roundAxis(title, values, format) {
  const low = Math.min(...values);
  const high = Math.max(...values);
  const step = roundStep((high - low) / MAX_ROUND_STEPS);
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const first = Math.floor(low / step);
  const last = Math.ceil(high / step);
  const ticks = ticksAt(first, last, step, (value) => format(value, decimals));
  return { title, start: first * step, end: last * step, ticks };
}

export function shareAxis(title, values) {
  const format = (value, decimals) => `${(100 * value).toFixed(Math.max(0, decimals - 2))}%`;
  return roundAxis(title, values, format);
}

// Returns an axis with a slot for each of some layers or units.
export function indexAxis(title, length) {
  const digits = String(length - 1).length;
  const maxTicks = digits > 2 ? MAX_INDEX_TICKS / 2 : MAX_INDEX_TICKS;
  const step = Math.max(1, roundStep(length / maxTicks));
  const ticks = ticksAt(0, Math.floor((length - 1) / step), step, String);
  return { title, start: -0.5, end: length - 0.5, ticks };
}

export const reversed = (axis) => ({ ...axis, start: axis.end, end: axis.start });

// Returns how far along an axis a value is, from 0 to 100.
export const along = (axis, value) => (100 * (value - axis.start)) / (axis.end - axis.start);
