// Loads the OpenAPI document whenever the key or the chosen model changes its examples.
// The address holds the model, as ?model=NAME, so that a reload or a link keeps it.
import { enteredKey, showDocument, startSwagger } from "./swagger.js";

const menu = document.querySelector("#model");
const notice = document.querySelector("#notice");
const dark = matchMedia("(prefers-color-scheme: dark)");
let latestLoad = 0;

async function load() {
  latestLoad += 1;
  const thisLoad = latestLoad;
  const key = enteredKey();
  try {
    const spec = await fetchDocument(key);
    if (thisLoad === latestLoad) show(spec, key);
  } catch (error) {
    if (thisLoad === latestLoad) notice.textContent = `openapi.json did not load: ${error.message}`;
  }
}

async function fetchDocument(key) {
  const model = new URLSearchParams(location.search).get("model");
  const query = model ? `?${new URLSearchParams({ model })}` : "";
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(`openapi.json${query}`, { headers });
  if (!reply.ok) throw new Error(`the server answered ${reply.status}`);
  return reply.json();
}

function show(spec, key) {
  const examples = spec["x-examples"];
  // With no default model, this route would refuse every request.
  if (examples?.model && !examples.default) delete spec.paths["/predict"];
  showDocument(spec);
  const models = examples?.models ?? [];
  menu.replaceChildren(...models.map((name) => new Option(name, name)));
  menu.value = examples?.model;
  menu.parentElement.hidden = models.length < 2;
  notice.textContent = noticeFor(examples, key);
}

function noticeFor(examples, key) {
  if (examples?.models.length) return "";
  if (examples) return "No model is loaded, so there are no examples.";
  if (key) return "That is not the API key. Press Authorize to try another.";
  return "Press Authorize and enter the API key, to get examples that run.";
}

function chooseModel() {
  const address = new URL(location.href);
  address.searchParams.set("model", menu.value);
  history.replaceState(null, "", address);
  load();
}

function followScheme() {
  document.documentElement.classList.toggle("dark-mode", dark.matches);
}

dark.onchange = followScheme;
menu.onchange = chooseModel;
followScheme();
startSwagger(load);
load();
