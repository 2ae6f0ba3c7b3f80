// Routing by class: a small picture of every class, and a heatmap of the one that is chosen.
import { darkMode, signedScale } from "./colours.js";
import { byId, element } from "./elements.js";
import { counted } from "./format.js";
import { userText } from "./parts.js";
import { drawUnitMap, isWide, printing, widest } from "./unit_map.js";

const MIN_PICTURE_HEIGHT = 20;

// Gives each unit one column of the canvas's pixels.
function paint(canvas, rows, scale) {
  const pen = canvas.getContext("2d");
  const layerHeight = canvas.height / rows.length;
  for (const [layer, row] of rows.entries()) {
    for (const [unit, value] of row.entries()) {
      pen.fillStyle = scale.colour(scale.position(value));
      pen.fillRect(unit, layer * layerHeight, 1, layerHeight);
    }
  }
}

function smallPicture(name, rows, scale) {
  const layerHeight = Math.max(2, Math.ceil(MIN_PICTURE_HEIGHT / rows.length));
  const height = layerHeight * rows.length;
  const canvas = element("canvas", { width: widest(rows), height });
  canvas.style.height = `${height}px`;
  const repaint = () => paint(canvas, rows, scale);
  darkMode.addEventListener("change", repaint);
  printing.addEventListener("change", repaint);
  repaint();
  return element("button", { type: "button" }, canvas, userText(name));
}

function nameOf({ label, rows }, labelled) {
  const name = `${label} (${counted(rows, "row")})`;
  return labelled ? name : `predicted ${name}`;
}

export function showRouting({ classes, labelled }) {
  const menu = byId("class");
  const gallery = byId("all-classes");
  const names = classes.map((one) => nameOf(one, labelled));
  // One for all, so that they compare.
  const scale = signedScale(classes.flatMap((one) => one.routing));
  const rows = classes[0].routing;
  const map = { rows, scale, name: "difference" };
  const show = drawUnitMap(byId("routing"), "Routing by class", map);
  const pictures = classes.map((one, index) => smallPicture(names[index], one.routing, scale));

  // The history keeps the choice. A browser that restored the menu would not redraw the heatmap.
  function choose(index) {
    menu.selectedIndex = index;
    for (const picture of pictures) picture.ariaPressed = picture === pictures[index];
    show(classes[index].routing);
    history.replaceState({ routing: classes[index].label }, "");
  }

  menu.append(...names.map((name) => element("option", {}, name)));
  menu.onchange = () => choose(menu.selectedIndex);
  for (const [index, picture] of pictures.entries()) picture.onclick = () => choose(index);
  gallery.style.setProperty("--units", widest(rows));
  gallery.classList.toggle("wide", isWide(rows));
  gallery.append(...pictures);
  byId("class-count").textContent = counted(classes.length, "class has rows", "classes have rows");
  const restored = classes.findIndex((one) => one.label === history.state?.routing);
  choose(Math.max(restored, 0));
}
