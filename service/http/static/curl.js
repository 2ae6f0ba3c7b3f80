// A prediction as a line for a POSIX shell. The API key is never in it.
import { hasKey, predictRequest } from "./api.js";

const MAX_ARGUMENT_BYTES = 100_000; // Linux starts no program with an argument over 128 KiB.

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curlLine(name, instance) {
  const [path, body] = predictRequest(name, instance);
  const key = hasKey() ? ' -H "Authorization: Bearer $HIGHWAY_API_KEY"' : "";
  const curl = `curl ${shellQuoted(new URL(path, document.baseURI).href)}${key}`;
  if (instance instanceof File) return `${curl} --data-binary @${shellQuoted(`./${instance.name}`)}`;
  if (new Blob([body]).size < MAX_ARGUMENT_BYTES) return `${curl} -d ${shellQuoted(body)}`;
  return `printf %s ${shellQuoted(body)} | ${curl} -d @-`; // printf is part of the shell.
}

export function curlNote(instance) {
  const inFolder = instance instanceof File ? ["Run it in the folder that has the file."] : [];
  return [...(hasKey() ? ["Set HIGHWAY_API_KEY to the key first."] : []), ...inFolder].join(" ");
}
