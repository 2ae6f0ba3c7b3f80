// Column charts of what lesioning each layer does.
import { byId, element } from "./elements.js";
import { fixed, share } from "./format.js";

const ends = (...texts) => element("p", { className: "row apart faint" }, ...texts.map((t) => element("span", {}, t)));

function columnChart(title, values, format) {
  const most = Math.max(...values);
  const columns = values.map((value, layer) => {
    const bar = element("i");
    bar.style.height = `${(100 * Math.max(value, 0)) / (most || 1)}%`;
    return element("span", { title: `Layer ${layer}: ${format(value)}` }, bar);
  });
  return element(
    "figure",
    {},
    ends(title, most > 0 ? `at most ${format(most)}` : "none, for any layer"),
    element("div", { className: "columns", role: "img", ariaLabel: `${title}, as in the table` }, ...columns),
    ends("layer 0", `layer ${values.length - 1}`),
  );
}

export function showLesionCharts({ layers, intact, labelled }) {
  const lesions = layers.map((layer) => layer.lesion);
  const charts = byId("lesions");
  if (labelled) charts.append(columnChart("Rise in loss", lesions.map(({ loss }) => loss - intact.loss), fixed));
  charts.append(columnChart("Predictions changed", lesions.map(({ changed }) => changed), share));
}
