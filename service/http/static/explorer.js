// The page's state. Every event changes it and calls `update`, which brings it into step with the server.
import { showAnswer } from "./answer.js";
import { ask, inPageWords, isAboutInput, modelPath, NoReply, predictRequest, setKey } from "./api.js";
import { editorFor } from "./editors.js";
import { byId, element } from "./elements.js";
import { showError, showFacts, showProblem, whileWaiting } from "./status.js";

let listing = null; // The server's list of models. Null has it fetched again.
let model = null; // The details of the one that is open.
let editor = null;
let input = null;
let answer = null;
let pinned = null;
let isUpdating = false;
let isStale = false;

// One update runs at a time, and the events that come meanwhile share the next.
async function update() {
  isStale = true;
  if (isUpdating) return;
  isUpdating = true;
  while (isStale) {
    isStale = false;
    await whileWaiting(step).then(() => showError(null), fail);
  }
  isUpdating = false;
}

function reload() {
  listing = null;
  showWorkspace();
  update();
}

function fail(error) {
  show(null);
  showError(error);
}

// The details are read after the prediction, so a model that was replaced meanwhile is noticed, whatever its version.
async function step() {
  const name = await chooseModel();
  const asked = input;
  const outcome = model && asked && (await predict(asked).catch((error) => error));
  if (outcome instanceof NoReply) throw outcome;
  const details = await ask(modelPath(name));
  if (details.version && identity(details) !== identity(model)) return openModel(details);
  showFacts(details);
  if (!details.version) throw new Error(`${name} has no default version.`);
  if (isAboutInput(outcome)) return show(null, inPageWords(outcome.message, asked.subject));
  if (outcome instanceof Error) throw outcome;
  if (pinned && pinned.model !== model) pinned = await predict(pinned.input).catch(dropIfRefused);
  show(outcome);
}

function dropIfRefused(error) {
  if (isAboutInput(error)) return null;
  throw error;
}

const identity = (details) =>
  JSON.stringify(["version", "inputs", "axes", "labels", "layers", "verification"].map((key) => details?.[key]));

const hashOf = (name) => new URL(`#${name}`, location.href).hash;

const isChosen = () => Boolean(model) && hashOf(model.name) === location.hash;

// A model is hidden as soon as another is chosen, however long the server takes.
function showWorkspace() {
  byId("workspace").hidden = byId("facts").hidden = !isChosen();
}

// Returns the name that the address gives, or else the default's.
async function chooseModel() {
  const { models, default: preferred } = listing ?? (await listModels());
  if (!location.hash && models.length) {
    const first = models.includes(preferred) ? preferred : models[0];
    history.replaceState(null, "", new URL(`#${first}`, location.href));
  }
  if (!isChosen()) closeModel();
  const name = (byId("model").value = models.find((each) => hashOf(each) === location.hash));
  if (name) return name;
  showFacts(null);
  if (!models.length) throw new Error("No model is loaded yet. Export one into the served folder.");
  throw new Error(`This server has no model ${location.hash.slice(1)}. Choose another above.`);
}

async function listModels() {
  listing = await ask("v1/models");
  byId("model").replaceChildren(...listing.models.map((name) => element("option", { value: name }, name)));
  byId("model").parentElement.hidden = !listing.models.length;
  return listing;
}

function closeModel() {
  model = editor = input = answer = pinned = null;
  showWorkspace();
}

// Opens a model, or a new version of the open one, to which the input and the pin carry over.
// Its facts are shown with its editor, so that they never stand above another version's answer.
async function openModel(details) {
  const { examples } = await ask(`${modelPath(details.name)}/examples`);
  const controls = () => [...byId("editor").querySelectorAll("input, select, textarea, button")];
  const [previous, focused] = [editor, controls().indexOf(document.activeElement)];
  const changed = (newest) => ((input = newest && { ...newest, saved: editor.save() }), update());
  model = details;
  editor = editorFor(model, changed);
  showFacts(model);
  byId("editor-title").textContent = editor.title;
  byId("editor").replaceChildren(editor.node);
  byId("examples").replaceChildren(...examples.map(exampleButton));
  byId("examples").parentElement.hidden = !examples.length;
  showWorkspace();
  show(null);

  const first = examples[0]?.instance ?? editor.typical;
  if (previous?.title === editor.title) carryOver(previous);
  else {
    pinned = null;
    if (first) editor.load(first);
  }
  controls()[focused]?.focus();
}

// The pinned input goes through the new editor too, which knows what the new version takes.
function carryOver(previous) {
  if (pinned) {
    editor.restore(pinned.input.saved);
    pinned = input && { ...pinned, input };
  }
  editor.restore(previous.save());
}

function exampleButton({ instance, label }, n) {
  const properties = { type: "button", ariaLabel: `Example ${n + 1}: ${label}`, title: label };
  const onclick = () => editor.load(instance);
  // A row of tags says little of its sentence.
  const caption = "tagged_axis" in model && typeof instance === "string" ? instance : label;
  return element("button", { ...properties, onclick }, editor.preview?.(instance) ?? caption);
}

async function predict(asked) {
  const showsPositions = asked.picture || typeof asked.instance === "string";
  const hasPositions = model.layers.some((layer) => layer.positions?.length);
  const wanted = showsPositions && hasPositions ? ["full", "positions"] : ["full"];
  const replies = await Promise.all(wanted.map((gates) => ask(...predictRequest(model.name, asked.instance, gates))));
  if (replies.some((reply) => reply.version !== model.version)) throw new Error("The model's version is changing.");
  const prediction = Object.assign({}, ...replies.map((reply) => reply.predictions[0]));
  const unusual = prediction.unusual || asked.unusual;
  return { ...prediction, unusual, input: asked, model, warnings: replies[0].warnings };
}

function show(newAnswer, problem) {
  answer = newAnswer;
  showAnswer(answer, pinned);
  showProblem(problem, problem && editor.fieldFor(problem));
  editor?.showUnusual?.(Boolean(answer?.unusual));
}

byId("pin").onclick = () => {
  pinned = pinned ? null : answer;
  show(answer);
};
byId("model").onchange = (event) => (location.hash = event.target.value);
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  reload();
};
// The folder may have changed while the user was in another window.
byId("retry").onclick = window.onhashchange = window.onfocus = reload;
update();
