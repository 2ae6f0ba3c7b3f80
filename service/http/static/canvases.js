// Operations on pictures. A picture is a canvas or a bitmap, and a size is {width, height}.
import { element } from "./elements.js";

// Every canvas here is read back, which is slow if the GPU holds it.
export function penOf(canvas) {
  return canvas.getContext("2d", { willReadFrequently: true });
}

export function blank(size, colour = "transparent") {
  const canvas = element("canvas", inWholePixels(size));
  const pen = penOf(canvas);
  pen.fillStyle = colour;
  pen.fillRect(0, 0, canvas.width, canvas.height);
  return canvas;
}

export function copyOf(picture) {
  return scaled(picture, picture);
}

// A browser that shrinks by more than half skips pixels, and with them thin lines.
export function scaled(picture, size, background) {
  const { width, height } = inWholePixels(size);
  const step = {
    width: Math.max(width, Math.floor(picture.width / 2)),
    height: Math.max(height, Math.floor(picture.height / 2)),
  };
  const canvas = blank(step, background);
  penOf(canvas).drawImage(picture, 0, 0, step.width, step.height);
  const isDone = step.width === width && step.height === height;
  return isDone ? canvas : scaled(canvas, size);
}

// Returns the size of that shape whose longer side is `side`.
export function fitted({ width, height }, side) {
  const zoom = side / Math.max(width, height);
  return inWholePixels({ width: width * zoom, height: height * zoom });
}

function inWholePixels({ width, height }) {
  return { width: Math.max(Math.round(width), 1), height: Math.max(Math.round(height), 1) };
}

export function pixelsOf(canvas) {
  return penOf(canvas).getImageData(0, 0, canvas.width, canvas.height);
}

export function fromPixels(pixels) {
  const canvas = blank(pixels);
  penOf(canvas).putImageData(pixels, 0, 0);
  return canvas;
}

// Returns a copy with each channel as `change(value, the pixel's grey)`. Transparency is kept.
export function recoloured(canvas, change) {
  const pixels = pixelsOf(canvas);
  const { data } = pixels;
  for (let at = 0; at < data.length; at += 4) {
    const shade = grey(data[at], data[at + 1], data[at + 2]);
    for (let channel = 0; channel < 3; channel++) {
      data[at + channel] = change(data[at + channel], shade);
    }
  }
  return fromPixels(pixels);
}

export function inverted(canvas) {
  return recoloured(canvas, (value) => 255 - value);
}

// Returns {values, width, height}, with one value from 0 to 255 for each pixel.
export function shadesOf(canvas, shade = Math.max) {
  const { data, width, height } = pixelsOf(canvas);
  const values = new Uint8ClampedArray(width * height);
  for (let pixel = 0; pixel < values.length; pixel++) {
    const at = 4 * pixel;
    values[pixel] = shade(data[at], data[at + 1], data[at + 2]);
  }
  return { values, width, height };
}

export function grey(red, green, blue) {
  return (red + green + blue) / 3;
}

// Returns the median of the shades round the edge.
export function borderShade({ values, width, height }) {
  const border = [];
  for (let x = 0; x < width; x++) {
    border.push(values[x], values[(height - 1) * width + x]);
  }
  for (let y = 0; y < height; y++) {
    border.push(values[y * width], values[(y + 1) * width - 1]);
  }
  return median(Uint8Array.from(border));
}

export function cornerShades({ values, width }) {
  const corners = [0, width - 1, values.length - width, values.length - 1];
  return Uint8Array.from(corners, (pixel) => values[pixel]);
}

// Takes a typed array, which sorts as numbers.
export function median(values) {
  return values.toSorted()[Math.floor(values.length / 2)];
}

// Gives each pixel the lightest shade within a radius.
export function dilated(canvas, radius) {
  return spread(canvas, radius, "lighten");
}

// Gives each pixel the darkest shade within a radius.
export function eroded(canvas, radius) {
  return spread(canvas, radius, "darken");
}

// Each round blends in copies that are shifted eight ways, by twice as much as in the last round.
function spread(canvas, radius, blend) {
  const result = copyOf(canvas);
  const pen = penOf(result);
  pen.globalCompositeOperation = blend;
  let reached = 0;
  while (reached < Math.round(radius)) {
    const step = Math.min(reached + 1, Math.round(radius) - reached);
    const before = copyOf(result);
    for (let way = 0; way < 8; way++) {
      const angle = (way * Math.PI) / 4;
      const x = Math.round(step * Math.cos(angle));
      const y = Math.round(step * Math.sin(angle));
      pen.drawImage(before, x, y);
    }
    reached += step;
  }
  return result;
}
