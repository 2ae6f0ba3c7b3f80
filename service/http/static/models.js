// Asks the server about a model, and for its answers.
import { ask, modelPath, predictRequest } from "./api.js";

const IDENTITY = [
  "path",
  "version",
  "isStaged",
  "inputs",
  "axes",
  "labels",
  "layers",
  "verification",
];

// Returns the details of one version, or else the default's, with its `path` and `isStaged`.
export async function describeVersion(details, version) {
  const path = modelPath(details.name, version);
  if (!version && !details.version) throw new Error(`${details.name} has no default version.`);
  const own = version ? await ask(path) : details;
  const isStaged = own.version !== details.version && Object.hasOwn(own.staged, own.version);
  return { ...own, path, isStaged };
}

// A model may be replaced under its version's number.
export function isSameModel(a, b) {
  return IDENTITY.every((key) => JSON.stringify(a[key]) === JSON.stringify(b[key]));
}

// Returns an answer, which is a prediction with its `input`, `model` and `warnings`.
export async function predict(model, input) {
  const showsPositions = input.picture || typeof input.instance === "string";
  const hasPositions = model.layers.some((layer) => layer.positions?.length);
  const wanted = showsPositions && hasPositions ? ["full", "positions"] : ["full"];
  const requests = wanted.map((gates) => predictRequest(model, input.instance, gates));
  const replies = await Promise.all(requests.map(({ path, body }) => ask(path, body)));

  const answer = { input, model, warnings: replies[0].warnings };
  for (const reply of replies) {
    if (reply.version !== model.version) throw new Error("The model's version is changing.");
    Object.assign(answer, reply.predictions[0]);
  }
  answer.unusual ||= input.unusual;
  return answer;
}
