// The server's public routes. Paths are relative, so that the page also works behind a proxy's prefix.

const KEY = "highwaynet-key";
const TIMEOUT_SECONDS = 15;

export class NoReply extends Error {}

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const isAboutInput = (error) => [400, 413].includes(error?.status);

export const setKey = (key) => sessionStorage.setItem(KEY, key.trim());

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

export const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

export async function ask(path, body) {
  const headers = new Headers();
  try {
    if (hasKey()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
  } catch {
    throw new ApiError("That cannot be an API key.", 401);
  }
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_SECONDS * 1000);
  let reply, content;
  try {
    reply = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal: timeout.signal });
    content = await reply.json();
  } catch {
    if (timeout.signal.aborted) throw new NoReply(`The server did not answer in ${TIMEOUT_SECONDS} seconds.`);
    if (!reply) throw new NoReply("The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
  if (reply.ok && content) return content;
  throw new ApiError(content?.error ?? `The server answered ${reply.status}, and not with its JSON.`, reply.status);
}

// Returns a path and a body. A File goes in a form, where it is taken as an image whatever it holds.
export function predictRequest(name, instance, gates = "full") {
  const path = `${modelPath(name)}:predict`;
  if (!(instance instanceof File)) return [path, JSON.stringify({ instances: [instance], gates })];
  const form = new FormData();
  form.append("image", instance, "image");
  return [`${path}?gates=${gates}`, form];
}

// The server names a place in the request. This names it as the page does, with `subject` for the whole input.
export function inPageWords(message, subject) {
  return message
    .replace(/^instances\[0\](?:: |\.)/, "")
    .replace(/^instances\[0\]\[(\d+)\](?= )/, (_, index) => `Value ${Number(index) + 1}`)
    .replace(/^instances\[0\](?=\[)/, "The value at ")
    .replace(/^(?:instances\[0\]|the form's file 1 \("image"\)|the body|the input(?= runs))/, () => subject)
    .replace(/^the request's images have/, () => `${subject} has`)
    .replace(/; send it as a number$/, "; type it with no separator for thousands, and a point for decimals")
    .replace(/; send fewer [^;]*$/, "");
}
