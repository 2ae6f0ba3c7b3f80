// What stands out among the layers, and the layers that matter most.
import { byId, element, mean } from "./elements.js";
import { counted, scoredRows, share } from "./format.js";
import { barItems, faint, userText } from "./parts.js";

const RANKED_LAYERS = 5;

const finding = (claim, figures) => element("li", {}, element("strong", {}, claim), ` ${figures}`);

function indicesWhere(layers, holds) {
  return [...layers.keys()].filter((index) => holds(layers[index]));
}

function lesionFinding(inspection) {
  const { layers, ranking, intact, labelled } = inspection;
  const { changed, accuracy } = layers[ranking[0]].lesion;
  if (!changed) {
    return finding("No layer matters alone.", "Lesioning any one of them changes no prediction.");
  }
  let effect = `${share(changed)} of predictions change`;
  const tied = indicesWhere(layers, (layer) => layer.lesion.changed === changed);
  // Labels break a tie, by the loss.
  if (!labelled && tied.length > 1) {
    return finding(`Layers ${tied.join(", ")} matter most.`, `If one is lesioned, ${effect}.`);
  }
  if (labelled) {
    const change = `from ${share(intact.accuracy)} to ${share(accuracy)}`;
    effect += `, and accuracy on ${scoredRows(inspection)} goes ${change}`;
  }
  return finding(`Layer ${ranking[0]} matters most.`, `If it is lesioned, ${effect}.`);
}

function gateFinding({ layers }) {
  const means = layers.map((layer) => mean(layer.mean_gate));
  const most = Math.max(...means);
  const least = Math.min(...means);
  let figures = `Its mean gate is ${most.toFixed(3)}.`;
  if (least < most) {
    figures += ` Layer ${means.indexOf(least)} has the lowest, ${least.toFixed(3)}.`;
  }
  return finding(`Layer ${means.indexOf(most)} transforms most.`, figures);
}

function shutFinding({ layers }) {
  const shut = indicesWhere(layers, (layer) => layer.shut_units.length === layer.mean_gate.length);
  if (!shut.length) {
    return finding("No layer is wholly shut.", "Each has a unit that opens for some row.");
  }
  const claim = `${counted(shut.length, "layer is", "layers are")} wholly shut.`;
  const noun = shut.length === 1 ? "layer" : "layers";
  return finding(claim, `No unit opens in ${noun} ${shut.join(", ")}.`);
}

function rankedLayers({ layers, ranking }) {
  return ranking.slice(0, RANKED_LAYERS).map((index) => {
    const { name, lesion } = layers[index];
    return {
      label: [`Layer ${index} `, faint(userText(name))],
      value: lesion.changed,
      text: share(lesion.changed),
    };
  });
}

export function showFindings(inspection) {
  byId("findings").append(
    lesionFinding(inspection),
    gateFinding(inspection),
    shutFinding(inspection),
  );
  byId("ranking").append(...barItems(rankedLayers(inspection)));
}
