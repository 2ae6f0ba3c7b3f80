// Starts Swagger UI, with what it needs to follow a document whose examples change.
import settings from "./settings.js";

const NUMBERS_ON_LINES = /\[\n[-+.,\de\s]+\]/g;
const exampleTexts = new Set();
let ui = null;
let shownPaths = {};

// `keyChanged` is called after Authorize and after Logout.
export function startSwagger(keyChanged) {
  const thenTell = (action) => (argument) => {
    action(argument);
    keyChanged();
  };
  const statePlugins = {
    auth: { wrapActions: { authorize: thenTell, logout: thenTell } },
    oas3: { wrapActions: { setRequestContentType: withFreshBody } },
    spec: {
      actions: { clearParameters: (path) => ({ type: "clear_parameters", path }) },
      reducers: { clear_parameters: (state, { path }) => state.deleteIn(["meta", "paths", path]) },
    },
  };
  ui = SwaggerUIBundle({
    dom_id: "#swagger-ui",
    deepLinking: true,
    oauth2RedirectUrl: new URL("docs/oauth2-redirect", document.baseURI).href,
    // It takes many seconds over an image's pixels, or a reply with every gate.
    syntaxHighlight: false,
    validatorUrl: null,
    ...settings.parameters,
    plugins: [{ statePlugins, afterLoad }],
  });
  if (settings.oauth) ui.initOAuth(settings.oauth);
}

export function enteredKey() {
  return ui.authSelectors.authorized().getIn(["key", "value"]);
}

export function showDocument(spec) {
  writeExamplesAsText(spec);
  ui.specActions.updateSpec(JSON.stringify(spec));
  // Swagger UI would go on sending the last example's body, and whatever name was typed beside it.
  for (const [path, before] of Object.entries(shownPaths)) {
    if (JSON.stringify(spec.paths[path]) === JSON.stringify(before)) continue;
    ui.specActions.clearParameters(path);
    clearBody([path, "post"]);
  }
  shownPaths = spec.paths;
}

// Swagger UI keeps one body for all of a route's types, though a file or a form is no JSON.
function withFreshBody(setType) {
  return ({ value, pathMethod }) => {
    const before = ui.oas3Selectors.requestContentType(...pathMethod);
    if (before && kindOf(before) !== kindOf(value)) clearBody(pathMethod);
    return setType({ value, pathMethod });
  };
}

// Every type of image has the same field, which goes on showing its file.
function kindOf(mediaType) {
  return mediaType.split("/")[0];
}

function clearBody(pathMethod) {
  ui.oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
  ui.oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
}

// Swagger UI gives each number of an example a line, which for a 224x224 image takes over a minute.
function writeExamplesAsText(spec) {
  exampleTexts.clear();
  for (const { post } of Object.values(spec.paths)) {
    for (const message of [post?.requestBody, post?.responses?.[200]]) {
      const content = message?.content?.["application/json"];
      if (typeof content?.example !== "object") continue;
      const indented = JSON.stringify(content.example, null, 2);
      content.example = indented.replace(NUMBERS_ON_LINES, onOneLine);
      exampleTexts.add(content.example);
    }
  }
}

function onOneLine(json) {
  return JSON.stringify(JSON.parse(json));
}

// Swagger UI would quote an example that is JSON text already.
function afterLoad(system) {
  const { getSampleSchema } = system.fn;
  this.fn.getSampleSchema = (schema, mediaType, options, example) => {
    if (exampleTexts.has(example)) return example;
    return getSampleSchema(schema, mediaType, options, example);
  };
}
