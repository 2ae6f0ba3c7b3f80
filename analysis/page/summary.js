// The top of the report: what was inspected, its totals, its findings, and the layers that matter most.
import { byId, element, mean } from "./elements.js";
import { count, counted, fixed, share } from "./format.js";

const RANKED_LAYERS = 5;

const items = (texts) => texts.map((text) => element("li", {}, text));

function facts({ data_name, rows, total_rows, sampled, labelled }) {
  const used = `${rows < total_rows ? `${count(rows)} of ` : ""}${counted(total_rows, "row")}`;
  return [data_name, sampled ? `${used}, picked at random` : used, ...(labelled ? [] : ["No labels"])];
}

function totals({ layers, intact, labelled }) {
  const all = (key) => layers.flatMap((layer) => layer[key]);
  const slight = layers.filter((layer) => layer.lesion.changed < 0.01).length;
  return [
    ...(labelled ? [[share(intact.accuracy), `accuracy, at a loss of ${fixed(intact.loss)}`]] : []),
    [mean(all("mean_gate")).toFixed(3), `mean gate, over ${counted(all("mean_gate").length, "unit")}`],
    [`${count(all("shut_units").length)} / ${count(all("saturated_units").length)}`, "units are shut / saturated"],
    [`${slight} of ${layers.length}`, "layers change under 1% of predictions if lesioned"],
  ].map(([figure, caption]) => {
    const parts = [element("strong", {}, figure), element("span", { className: "faint" }, caption)];
    return element("p", { className: "card" }, ...parts);
  });
}

// Each finding is a claim, and the figures behind it.
function lesionFinding({ layers, ranking: [first], intact, labelled }) {
  const { changed, accuracy } = layers[first].lesion;
  if (!changed) return ["No layer matters alone.", "Lesioning any one of them changes no prediction."];
  // Labels break a tie, by the loss.
  const tied = labelled ? [first] : layers.flatMap((layer, n) => (layer.lesion.changed === changed ? [n] : []));
  const effect = labelled ? `, and accuracy goes from ${share(intact.accuracy)} to ${share(accuracy)}` : "";
  const [claim, which] =
    tied.length > 1 ? [`Layers ${tied.join(", ")} matter most.`, "one"] : [`Layer ${first} matters most.`, "it"];
  return [claim, `If ${which} is lesioned, ${share(changed)} of predictions change${effect}.`];
}

function gateFinding({ layers }) {
  const means = layers.map((layer) => mean(layer.mean_gate));
  const [most, least] = [Math.max(...means), Math.min(...means)];
  const lowest = most > least ? ` Layer ${means.indexOf(least)} has the lowest, ${least.toFixed(3)}.` : "";
  return [`Layer ${means.indexOf(most)} transforms most.`, `Its mean gate is ${most.toFixed(3)}.${lowest}`];
}

function shutFinding({ layers }) {
  const shut = layers.flatMap((layer, n) => (layer.shut_units.length === layer.mean_gate.length ? [n] : []));
  if (!shut.length) return ["No layer is wholly shut.", "Each has a unit that opens for some row."];
  const claim = `${counted(shut.length, "layer")} ${shut.length === 1 ? "is" : "are"} wholly shut.`;
  return [claim, `No unit opens in layer${shut.length === 1 ? "" : "s"} ${shut.join(", ")}.`];
}

function ranking({ layers, ranking }) {
  const most = layers[ranking[0]].lesion.changed || 1;
  return ranking.slice(0, RANKED_LAYERS).map((n) => {
    const { name, lesion } = layers[n];
    const label = element("span", {}, `Layer ${n} `, element("bdi", { className: "faint" }, name));
    const bar = element("i");
    bar.style.width = `${(100 * lesion.changed) / most}%`;
    return element("li", {}, label, bar, element("span", {}, share(lesion.changed)));
  });
}

export function showSummary(inspection) {
  byId("facts").append(...items(facts(inspection)));
  byId("figures").append(...totals(inspection));
  byId("warnings").append(...items(inspection.warnings));
  for (const finding of [lesionFinding, gateFinding, shutFinding]) {
    const [claim, figures] = finding(inspection);
    byId("findings").append(element("li", {}, element("strong", {}, claim), ` ${figures}`));
  }
  byId("ranking").append(...ranking(inspection));
}
