// Colour scales. Each changes steadily in lightness, and none sets red against green.
import { brief, clamp, highest, lowest, maxAbs } from "./elements.js";

const NIGHT_TO_SUN = [
  [14, 20, 50],
  [38, 66, 140],
  [36, 140, 168],
  [150, 208, 140],
  [255, 240, 130],
];
const BLUE_TO_ORANGE = {
  light: [
    [18, 70, 150],
    [112, 166, 218],
    [244, 244, 240],
    [240, 166, 86],
    [160, 66, 4],
  ],
  dark: [
    [160, 210, 255],
    [48, 110, 190],
    [22, 26, 36],
    [186, 104, 28],
    [255, 204, 130],
  ],
};

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

function between(stops, position) {
  const scaled = clamp(position, 0, 1) * (stops.length - 1);
  const index = Math.min(Math.floor(scaled), stops.length - 2);
  const from = stops[index];
  const to = stops[index + 1];
  const share = scaled - index;
  const parts = from.map((part, n) => Math.round(part + (to[n] - part) * share));
  return `rgb(${parts})`;
}

// A scale places a value from 0 to 1, and colours that position. Its ticks are evenly spaced.
// Most gates of a deep network are nearly shut, and a square root gives those more of the colours.
export const gateScale = {
  position: Math.sqrt,
  colour: (position) => between(NIGHT_TO_SUN, position),
  ticks: ["0 carries", "0.06", "0.25", "0.56", "1 transforms"],
};

export function rangeScale(rows) {
  const low = lowest(rows.flat());
  const high = highest(rows.flat());
  const range = high - low || 1;
  return {
    position: (value) => (value - low) / range,
    colour: gateScale.colour,
    ticks: [low, (low + high) / 2, high].map((tick) => tick.toFixed(2)),
  };
}

export function signedScale(rows) {
  const limit = maxAbs(rows.flat()) || 1;
  return {
    position(value) {
      const root = Math.sqrt(Math.abs(value) / limit);
      return 0.5 + (Math.sign(value) * root) / 2;
    },
    colour(position) {
      const scheme = darkMode.matches ? "dark" : "light";
      return between(BLUE_TO_ORANGE[scheme], position);
    },
    ticks: [-1, -0.25, 0, 0.25, 1].map((share) => brief(share * limit)),
  };
}

// Returns a value's place from 0 to 1 in a range, which may be a single value.
export function shareOfRange(value, low, high) {
  if (high === low) return 0.5;
  return (value - low) / (high - low);
}
