// Finds the box round a picture's ink, but for any stray ink. A box is {left, top, right, bottom}.
import { highest, lowest } from "./elements.js";

const MIN_INK = 64;
// A blob is a speck if it is small beside the largest, and also far from the large ones.
const LARGE_SHARE = 0.1;
const NEAR_SHARE = 0.3;
// Of the picture's side. Something smaller is no figure.
const MIN_FIGURE_SHARE = 0.1;

// Takes the result of `shadesOf`, for light ink on black.
export function inkBox(shades) {
  const blobs = withoutSurroundings(findBlobs(shades), shades);
  const largestArea = highest(blobs.map((blob) => blob.area));
  const main = boxRound(blobs.filter((blob) => blob.area >= LARGE_SHARE * largestArea));
  return boxRound(blobs.filter((blob) => gap(blob, main) <= NEAR_SHARE * sideOf(main)));
}

// Returns its box and its `area`. The picture must have some ink.
export function largestBlob(shades) {
  return findBlobs(shades).reduce((a, b) => (b.area > a.area ? b : a));
}

export function wholeBox({ width, height }) {
  return { left: 0, top: 0, right: width, bottom: height };
}

// Returns whether a box lies clear of another's edges.
export function isWithin(box, { left, top, right, bottom }) {
  return box.left > left && box.top > top && box.right < right && box.bottom < bottom;
}

// If a figure lies clear of the picture's edges, what touches them is the table or a shadow.
function withoutSurroundings(blobs, { width, height }) {
  const picture = wholeBox({ width, height });
  const inner = blobs.filter((blob) => isWithin(blob, picture));
  const minSide = MIN_FIGURE_SHARE * Math.max(width, height);
  return inner.some((blob) => sideOf(blob) >= minSide) ? inner : blobs;
}

function sideOf(box) {
  return Math.max(box.right - box.left, box.bottom - box.top);
}

function boxRound(boxes) {
  return {
    left: lowest(boxes.map((box) => box.left)),
    top: lowest(boxes.map((box) => box.top)),
    right: highest(boxes.map((box) => box.right)),
    bottom: highest(boxes.map((box) => box.bottom)),
  };
}

function gap(a, b) {
  return Math.max(a.left - b.right, b.left - a.right, a.top - b.bottom, b.top - a.bottom);
}

// Returns the box and the area of each group of inked pixels that touch.
function findBlobs({ values, width, height }) {
  const isUnvisited = values.map((value) => value >= MIN_INK);

  function fillFrom(first) {
    const blob = { left: width, top: height, right: 0, bottom: 0, area: 0 };
    const waiting = [first];
    while (waiting.length) {
      const pixel = waiting.pop();
      if (!isUnvisited[pixel]) continue;
      isUnvisited[pixel] = false;
      const x = pixel % width;
      const y = Math.floor(pixel / width);
      blob.left = Math.min(blob.left, x);
      blob.top = Math.min(blob.top, y);
      blob.right = Math.max(blob.right, x + 1);
      blob.bottom = Math.max(blob.bottom, y + 1);
      blob.area += 1;
      for (const inColumn of [pixel - width, pixel, pixel + width]) {
        waiting.push(inColumn);
        if (x > 0) waiting.push(inColumn - 1);
        if (x < width - 1) waiting.push(inColumn + 1);
      }
    }
    return blob;
  }

  const blobs = [];
  for (let pixel = 0; pixel < values.length; pixel++) {
    if (isUnvisited[pixel]) blobs.push(fillFrom(pixel));
  }
  return blobs;
}
