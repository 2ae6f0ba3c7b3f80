// Shows a prediction's request as a line for a POSIX shell. The API key is never in it.
import { hasKey, predictRequest } from "./api.js";
import { byId } from "./elements.js";

// Linux starts no program with an argument over 128 KiB.
const MAX_ARGUMENT_BYTES = 100_000;

export function showCurl({ model, input }) {
  const notes = [];
  if (hasKey()) notes.push("Set HIGHWAY_API_KEY to the key first.");
  if (input.instance instanceof File) notes.push("Run it in the folder that has the file.");
  byId("curl").textContent = curlLine(model, input.instance);
  byId("curl-note").textContent = notes.join(" ");
}

function curlLine(model, instance) {
  const { path, body } = predictRequest(model, instance);
  const url = new URL(path, document.baseURI);
  let curl = `curl ${shellQuoted(url.href)}`;
  if (hasKey()) curl += ' -H "Authorization: Bearer $HIGHWAY_API_KEY"';
  if (instance instanceof File) return `${curl} --data-binary @./${shellQuoted(instance.name)}`;
  if (new Blob([body]).size < MAX_ARGUMENT_BYTES) return `${curl} -d ${shellQuoted(body)}`;
  // printf is part of the shell.
  return `printf %s ${shellQuoted(body)} | ${curl} -d @-`;
}

function shellQuoted(text) {
  const escaped = text.replaceAll("'", "'\\''");
  return `'${escaped}'`;
}

// A page that is not secure has no clipboard, and can only select the line.
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("curl"));
  navigator.clipboard?.writeText(byId("curl").textContent).catch(() => {});
};
