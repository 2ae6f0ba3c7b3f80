// Draws the inspection that the page holds as JSON.
import { byId } from "./elements.js";
import { showGateCharts } from "./gate_charts.js";
import { showLayerTable } from "./layer_table.js";
import { showLesionCharts } from "./lesion_charts.js";
import { showSummary } from "./summary.js";
import { showWords } from "./words.js";

const inspection = JSON.parse(byId("inspection").textContent);
for (const show of [showSummary, showWords, showGateCharts, showLesionCharts, showLayerTable]) show(inspection);
