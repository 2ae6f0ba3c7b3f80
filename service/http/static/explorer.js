// The page: choose a model, send it each input, and show what comes back.
import { asCurl, ask, hasKey, modelPath, predictRequest, setKey } from "./api.js";
import { gateScale, signedScale } from "./colours.js";
import { editorFor } from "./editors.js";
import { byId, element, percent } from "./elements.js";
import { Heatmap } from "./heatmap.js";
import { sentences } from "./sentence.js";

const MAX_CLASSES = 5;
const heatmap = new Heatmap(byId("gates"), "The transform gate of every unit, by layer");

let model = null; // Its details, as the server gives them.
let answer = null;
let pinned = null;
let input = null; // The newest. One request is in flight at a time, and inputs that come meanwhile replace each other.
let busy = false;

function showError(error) {
  const needsKey = error?.status === 401;
  byId("key-form").hidden = !needsKey;
  if (needsKey) byId("key").focus();
  byId("error").textContent = needsKey && !hasKey() ? "" : (error?.message ?? "");
}

async function start() {
  const { models } = await ask("v1/models");
  const picker = byId("model");
  picker.replaceChildren(...models.map((name) => element("option", { value: name }, name)));
  if (!models.length) throw new Error("No model is loaded yet. Export one into the served folder, and reload.");
  picker.value = models.find((name) => `#${name}` === location.hash) ?? models[0];
  picker.parentElement.hidden = false;
  await open(picker.value);
}

async function open(name) {
  byId("workspace").hidden = true;
  byId("facts").replaceChildren();
  model = answer = pinned = input = null;
  const details = await ask(modelPath(name));
  if (!details.inputs) throw new Error(`${name} failed to load: ${Object.values(details.refused).join("; ")}`);
  const { examples } = await ask(`${modelPath(name)}/examples`);
  if (name !== byId("model").value) return;
  model = details;
  history.replaceState(null, "", new URL(`#${name}`, location.href));
  showError(null);
  showFacts();

  const editor = editorFor(model, submit);
  byId("editor-title").textContent = editor.title;
  byId("editor").replaceChildren(editor.node);
  byId("examples").replaceChildren(
    ...examples.map(({ instance, label }, n) => {
      const properties = { type: "button", ariaLabel: `Example ${n + 1}: ${label}`, title: label };
      return element("button", { ...properties, onclick: () => editor.load(instance) }, editor.preview?.(instance) ?? label);
    }),
  );
  byId("examples").parentElement.hidden = !examples.length;
  byId("workspace").hidden = false;
  showAnswer();
  const first = examples[0]?.instance ?? editor.typical;
  if (first) editor.load(first);
}

function showFacts() {
  const { version, layers, device, provider, verification, warnings } = model;
  const against = verification.source_compared ? "its source" : "its own graph only";
  const verdict = `Verified against ${against}, within ${percent(verification.tolerance_used, 0)} of the tolerance`;
  const fact = (text, properties) => element("li", properties, text);
  byId("facts").replaceChildren(
    fact(`Version ${version}`),
    fact(`${layers.length} gated layer${layers.length > 1 ? "s" : ""}`),
    fact(`Runs on ${device}`, { title: [provider, ...warnings].join("\n") }),
    fact(verdict, { className: "good", title: [verification.reference, ...verification.warnings].join("\n") }),
  );
}

async function submit(newest) {
  input = newest;
  if (busy) return;
  busy = true;
  for (let sent; sent !== input; ) {
    sent = input;
    const asked = model;
    const outcome = sent && (await predict(asked, sent).catch((error) => error));
    if (asked !== model) continue;
    answer = outcome instanceof Error ? null : outcome;
    showError(outcome instanceof Error ? outcome : null);
    showAnswer();
  }
  busy = false;
}

async function predict(asked, sent) {
  const request = predictRequest(asked.name, sent);
  byId("curl").textContent = asCurl(...request);
  const requests = typeof sent === "string" ? [request, predictRequest(asked.name, sent, "positions")] : [request];
  const replies = await Promise.all(requests.map((each) => ask(...each)));
  if (replies.some((reply) => reply.version !== asked.version)) {
    // Its labels, layers and even its input may all be new.
    open(asked.name).catch(showError);
    return null;
  }
  return Object.assign({ warnings: replies[0].warnings }, ...replies.map((reply) => reply.predictions[0]));
}

function showAnswer() {
  byId("answer").hidden = !answer;
  byId("nothing").hidden = Boolean(answer);
  if (!answer) return;
  byId("label").textContent = answer.label;
  byId("label").classList.toggle("long", answer.label.length > 4);
  byId("warnings").replaceChildren(...answer.warnings.map((warning) => element("li", {}, warning)));
  const ranked = model.labels.map((label, n) => [label, answer.probabilities[n]]).sort((a, b) => b[1] - a[1]);
  byId("classes").replaceChildren(
    ...ranked.slice(0, MAX_CLASSES).map(([label, value]) => {
      const bar = element("span", { className: "share" });
      bar.style.setProperty("--share", percent(value));
      return element("li", {}, element("span", { title: label }, label), bar, element("span", {}, percent(value)));
    }),
  );
  byId("sentences").replaceChildren(...sentences(answer));
  byId("words").hidden = !byId("sentences").hasChildNodes();
  showGates();
}

function showGates() {
  const comparing = pinned && pinned !== answer;
  byId("pin").textContent = pinned ? "Unpin" : "Pin to compare";
  byId("gates-title").textContent = comparing ? "Gates, minus the pinned input's" : "Gates";
  byId("gates-note").textContent = comparing
    ? `Orange units transform more than they did for the pinned input (${pinned.label}), and blue ones less.`
    : pinned
      ? "Pinned. Now change the input, to see which gates move."
      : "A row for each layer. Bars are the layers' means, and ticks their usual means.";
  if (comparing) {
    const rows = answer.gates.map((row, layer) => row.map((gate, unit) => gate - pinned.gates[layer][unit]));
    const values = answer.gate_means.map((gate, layer) => gate - pinned.gate_means[layer]);
    const describe = (n) => `Layer mean ${answer.gate_means[n].toFixed(4)}, pinned ${pinned.gate_means[n].toFixed(4)}`;
    heatmap.show({ rows, scale: signedScale(rows), name: "difference", bars: { title: "mean", values, describe } });
    return;
  }
  const [values, marks] = [answer.gate_means, model.layers.map((layer) => layer.mean_gate)];
  const describe = (n) => `Layer mean ${values[n].toFixed(4)}, usually ${marks[n].toFixed(4)}`;
  heatmap.show({ rows: answer.gates, scale: gateScale, name: "T", bars: { title: "mean", values, marks, describe } });
}

byId("pin").onclick = () => {
  pinned = pinned ? null : answer;
  showGates();
};
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("curl")); // All that can be done on a page that is not secure.
  navigator.clipboard?.writeText(byId("curl").textContent).catch(() => {});
};
byId("model").onchange = (event) => open(event.target.value).catch(showError);
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  start().catch(showError);
};
start().catch(showError);
