// The server's public routes. Paths are relative, so that they also work behind a proxy's prefix.

const KEY = "highwaynet-key";
const TIMEOUT_SECONDS = 15;

export class NoReply extends Error {}

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function isAboutInput(error) {
  return error?.status === 400 || error?.status === 413;
}

export function setKey(key) {
  sessionStorage.setItem(KEY, key.trim());
}

export function hasKey() {
  return Boolean(sessionStorage.getItem(KEY));
}

// With no version, it is the path of whichever is the default.
export function modelPath(name, version) {
  const path = `v1/models/${encodeURIComponent(name)}`;
  return version ? `${path}/versions/${encodeURIComponent(version)}` : path;
}

// A File goes in a form, where it is taken as an image whatever it holds.
export function predictRequest(model, instance, gates = "full") {
  const path = `${model.path}:predict`;
  if (instance instanceof File) {
    const form = new FormData();
    form.append("image", instance, "image");
    return { path: `${path}?gates=${gates}`, body: form };
  }
  return { path, body: JSON.stringify({ instances: [instance], gates }) };
}

// Returns the reply's JSON, or throws NoReply or ApiError.
export async function ask(path, body) {
  const method = body ? "POST" : "GET";
  const headers = keyHeaders();
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_SECONDS * 1000);
  let reply;
  let content;
  try {
    reply = await fetch(path, { method, body, headers, signal: timeout.signal });
    content = await reply.json();
  } catch {
    if (timeout.signal.aborted) {
      throw new NoReply(`The server did not answer in ${TIMEOUT_SECONDS} seconds.`);
    }
    if (!reply) throw new NoReply("The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
  if (reply.ok && content) return content;
  const message = content?.error ?? `The server answered ${reply.status}, and not with its JSON.`;
  throw new ApiError(message, reply.status);
}

function keyHeaders() {
  if (!hasKey()) return {};
  try {
    return new Headers({ Authorization: `Bearer ${sessionStorage.getItem(KEY)}` });
  } catch {
    throw new ApiError("That cannot be an API key.", 401);
  }
}
