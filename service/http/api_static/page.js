// Starts Swagger UI, and gives it the document again whenever the key or the chosen model changes its examples.
import settings from "./settings.js";

const menu = document.querySelector("#model");
const notice = document.querySelector("#notice");
const dark = matchMedia("(prefers-color-scheme: dark)");
const exampleTexts = new Set();
let shownPaths = {};
let latestLoad = 0;

const thenLoad = (action) => (argument) => {
  action(argument);
  load();
};

const statePlugins = {
  auth: { wrapActions: { authorize: thenLoad, logout: thenLoad } },
  spec: {
    actions: { clearParameters: (path) => ({ type: "clear_parameters", payload: path }) },
    reducers: {
      clear_parameters: (state, { payload: path }) => state.deleteIn(["meta", "paths", path]),
    },
  },
};

// Swagger UI would quote an example that is JSON text already.
function afterLoad({ fn: { getSampleSchema } }) {
  this.fn.getSampleSchema = (schema, mediaType, options, example) =>
    exampleTexts.has(example) ? example : getSampleSchema(schema, mediaType, options, example);
}

const ui = SwaggerUIBundle({
  dom_id: "#swagger-ui",
  deepLinking: true,
  oauth2RedirectUrl: new URL("docs/oauth2-redirect", document.baseURI).href,
  syntaxHighlight: false, // It takes many seconds over an image's pixels, or a reply with every gate.
  validatorUrl: null,
  ...settings.parameters,
  plugins: [{ statePlugins, afterLoad }],
});
if (settings.oauth) ui.initOAuth(settings.oauth);

async function load() {
  const thisLoad = ++latestLoad;
  const key = ui.authSelectors.authorized().getIn(["key", "value"]);
  try {
    const query = menu.value ? `?${new URLSearchParams({ model: menu.value })}` : "";
    const reply = await fetch(`openapi.json${query}`, {
      headers: key ? { Authorization: `Bearer ${key}` } : {},
    });
    if (!reply.ok) throw new Error(`the server answered ${reply.status}`);
    const spec = await reply.json();
    if (thisLoad === latestLoad) show(spec, key);
  } catch (error) {
    if (thisLoad === latestLoad) notice.textContent = `openapi.json did not load: ${error.message}`;
  }
}

function show(spec, key) {
  const examples = spec["x-examples"];
  if (examples?.model && !examples.default) delete spec.paths["/predict"]; // It would refuse every request.
  writeExamplesAsText(spec);
  ui.specActions.updateSpec(JSON.stringify(spec));
  for (const [path, before] of Object.entries(shownPaths)) {
    if (JSON.stringify(spec.paths[path]) !== JSON.stringify(before)) resetForm(path);
  }
  shownPaths = spec.paths;
  const models = examples?.models ?? [];
  menu.replaceChildren(
    ...models.map((name) => new Option(name, name, false, name === examples.model)),
  );
  menu.parentElement.hidden = models.length < 2;
  if (examples)
    notice.textContent = models.length ? "" : "No model is loaded, so there are no examples.";
  else if (key) notice.textContent = "That is not the API key. Press Authorize to try another.";
  else notice.textContent = "Press Authorize and enter the API key, to get examples that run.";
}

// Swagger UI visits each number of an example and gives it a line, which for a 224x224 image takes over a minute.
function writeExamplesAsText(spec) {
  exampleTexts.clear();
  for (const { post } of Object.values(spec.paths)) {
    const content = post?.requestBody?.content?.["application/json"];
    if (typeof content?.example !== "object") continue;
    const text = JSON.stringify(content.example, null, 2);
    content.example = text.replace(/\[\n[-+.,\de\s]+\]/g, (numbers) =>
      JSON.stringify(JSON.parse(numbers)),
    );
    exampleTexts.add(content.example);
  }
}

// Otherwise Swagger UI goes on sending the last example's body, and whatever name was typed beside it.
function resetForm(path) {
  const pathMethod = [path, "post"];
  ui.specActions.clearParameters(path);
  ui.oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
  ui.oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
}

const followScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);

dark.addEventListener("change", followScheme);
menu.addEventListener("change", load);
followScheme();
load();
