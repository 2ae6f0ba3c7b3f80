// Draws the inspection that the page holds as JSON.
import { showClassTable } from "./class_table.js";
import { showConfidenceCharts } from "./confidence_charts.js";
import { showConfusions } from "./confusions.js";
import { showContents } from "./contents.js";
import { byId } from "./elements.js";
import { showFindings } from "./findings.js";
import { showGateCharts } from "./gate_charts.js";
import { showIdleUnits } from "./idle_units.js";
import { showLayerTable } from "./layer_table.js";
import { showLesionCharts } from "./lesion_charts.js";
import { showRouting } from "./routing.js";
import { showScrollHints } from "./scroll_hints.js";
import { showSummary } from "./summary.js";
import { showWords } from "./words.js";
import { showWrongRows } from "./wrong_rows.js";

const inspection = JSON.parse(byId("inspection").textContent);
showSummary(inspection);
showFindings(inspection);
if (inspection.labelled) {
  showConfusions(inspection);
  showClassTable(inspection);
  showWrongRows(inspection);
  showConfidenceCharts(inspection);
} else {
  byId("answers").remove();
}
showWords(inspection);
showGateCharts(inspection);
showIdleUnits(inspection);
showRouting(inspection);
showLesionCharts(inspection);
showLayerTable(inspection);
showContents(inspection);
showScrollHints();
