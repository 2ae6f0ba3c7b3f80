// The page's state. Each event changes it and calls `update`, to bring it in step with the server.
import { readAddress, replaceAddress } from "./address.js";
import { showAnswer } from "./answer.js";
import { ask, isAboutInput, modelPath, NoReply, setKey } from "./api.js";
import { editorFor } from "./editors.js";
import { byId } from "./elements.js";
import { showExamples } from "./examples.js";
import { clearHeader, showFacts, showMenu, showNotices, showUnavailable } from "./header.js";
import { inPageWords } from "./messages.js";
import { describeVersion, isSameModel, predict } from "./models.js";
import { clearProblem, showError, showProblem, whileWaiting } from "./status.js";

const CHECK_MS = 5000;
// Most replies come sooner, and a notice for each would flicker. No one waits for a check's.
const PATIENCE_MS = 500;
const CHECK_PATIENCE_MS = 3000;

let listing = null; // The server's list of models. Null has it fetched again.
let details = null; // What it says of the chosen model, or null if it has not said.
let model = null; // The details of the version that is open.
let editor = null;
let input = null;
let sent = null; // The input that the server last got. Null has it sent again.
let answer = null;
let pinned = null;
let isUpdating = false;
let isStale = false;

// One update runs at a time, and the events that come meanwhile share the next.
async function update(patienceMs = PATIENCE_MS) {
  isStale = true;
  if (isUpdating) return;
  isUpdating = true;
  while (isStale) {
    isStale = false;
    await whileWaiting(step, patienceMs).catch(fail);
  }
  isUpdating = false;
}

function reload() {
  listing = null;
  sent = null;
  closeIfLeft();
  update();
}

// Follows the server while the user does nothing.
function check() {
  const isAskingForKey = !byId("key-form").hidden;
  if (document.hidden || isAskingForKey || isUpdating) return;
  listing = null;
  update(CHECK_PATIENCE_MS);
}

function fail(error) {
  sent = null;
  show(null);
  showUnavailable(error);
  showNotices(details, readAddress().version);
  showError(error);
}

// The details are read after the prediction, so a model that was replaced meanwhile is noticed.
async function step() {
  details = null;
  const { name, version } = await readChoice();
  const asked = input;
  const outcome = await outcomeOf(asked);
  if (outcome instanceof NoReply) throw outcome;
  details = await ask(modelPath(name));
  const current = await describeVersion(details, version);
  if (name !== readAddress().name) return;

  showNotices(details, version);
  if (!model || !isSameModel(model, current)) {
    await openModel(current);
    showError(null);
    return;
  }
  showFacts(current);
  await answerPinAgain();
  if (model) showOutcome(asked, outcome);
}

// Returns an answer or an error, or null if there is nothing new to ask.
async function outcomeOf(asked) {
  const isNew = asked !== sent;
  sent = asked;
  if (!asked || !isNew) return null;
  return predict(model, asked).catch((error) => error);
}

function showOutcome(asked, outcome) {
  let failure = null;
  if (isAboutInput(outcome)) {
    const message = inPageWords(outcome.message, asked.subject);
    show(null);
    showProblem(message, editor.fieldFor(message));
  } else if (outcome instanceof Error) {
    failure = outcome;
    sent = null;
    show(null);
  } else if (outcome || !asked) {
    show(outcome);
  }
  showError(failure);
}

function show(newAnswer) {
  answer = newAnswer;
  showAnswer(answer, pinned);
  clearProblem();
  editor?.showUnusual?.(Boolean(answer?.unusual));
}

// Returns the address's {name, version}. An address that names no model is given the default.
async function readChoice() {
  listing ??= await ask("v1/models");
  const { models, default: preferred } = listing;
  if (!readAddress().name && models.length) {
    replaceAddress(models.includes(preferred) ? preferred : models[0]);
  }
  closeIfLeft();
  const choice = readAddress();
  showMenu(models, choice.name);
  if (models.includes(choice.name)) return choice;
  if (!models.length) throw new Error("No model is loaded. Export one into the served folder.");
  throw new Error(`This server has no model ${choice.name}. Choose another above.`);
}

// A model is hidden as soon as another is chosen, however long the server takes.
function closeIfLeft() {
  if (!model || model.name === readAddress().name) return;
  model = null;
  editor = null;
  input = null;
  answer = null;
  pinned = null;
  byId("workspace").hidden = true;
  clearHeader();
}

// Opens a model, or another version of the open one, to which the input and the pin carry over.
// Its facts are shown with its editor, so that they never stand above another version's answer.
async function openModel(opened) {
  const { examples } = await ask(`${opened.path}/examples`);
  if (opened.name !== readAddress().name) return;
  const previous = editor;
  const focused = editorControls().indexOf(document.activeElement);
  model = opened;
  editor = editorFor(model, changeInput);
  showFacts(model);
  byId("editor-title").textContent = editor.title;
  byId("editor").replaceChildren(editor.node);
  showExamples(examples, model, editor);
  byId("workspace").hidden = false;

  const first = examples[0]?.instance ?? editor.typical;
  if (previous?.title === editor.title) {
    carryOver(previous);
  } else {
    pinned = null;
    if (first) editor.load(first);
  }
  show(null);
  editorControls()[focused]?.focus();
}

function editorControls() {
  return [...byId("editor").querySelectorAll("input, select, textarea, button")];
}

function changeInput(newest) {
  input = newest && { ...newest, saved: editor.save() };
  update();
}

// The pinned input goes through the new editor too, which knows what the new version takes.
function carryOver(previous) {
  if (pinned) {
    editor.restore(pinned.input.saved);
    pinned = input && { ...pinned, input };
  }
  editor.restore(previous.save());
}

// Has the open version answer a pin that another one answered. It is dropped if it is refused.
async function answerPinAgain() {
  const old = pinned;
  if (!old || old.model === model) return;
  let renewed = null;
  try {
    renewed = await predict(model, old.input);
  } catch (error) {
    if (!isAboutInput(error)) throw error;
  }
  if (pinned === old) pinned = renewed;
}

byId("pin").onclick = () => {
  pinned = pinned ? null : answer;
  showAnswer(answer, pinned);
};
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  reload();
};
byId("retry").onclick = reload;
window.onhashchange = reload;
window.onfocus = reload;
setInterval(check, CHECK_MS);
update();
