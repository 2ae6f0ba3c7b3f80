// The server's public routes. Paths are relative, so that the page also works behind a proxy's prefix.

const KEY = "highwaynet-key";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const setKey = (key) => sessionStorage.setItem(KEY, key.trim());

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

export const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

export async function ask(path, body) {
  const headers = new Headers();
  let reply;
  try {
    if (hasKey()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
  } catch {
    throw new ApiError("That cannot be an API key", 401);
  }
  try {
    reply = await fetch(path, { method: body ? "POST" : "GET", body, headers });
  } catch {
    throw new ApiError("The server cannot be reached");
  }
  const content = await reply.json().catch(() => ({ error: `The server answered ${reply.status}` }));
  if (content.error) throw new ApiError(content.error, reply.status);
  return content;
}

// An input is an instance, or an image File, which goes as the whole body.
export function predictRequest(name, input, gates = "full") {
  const path = `${modelPath(name)}:predict`;
  if (input instanceof File) return [`${path}?gates=${gates}`, input];
  return [path, JSON.stringify({ instances: [input], gates })];
}

export function asCurl(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = hasKey() ? ' -H "Authorization: Bearer $HIGHWAY_API_KEY"' : "";
  const data = body instanceof File ? `--data-binary @${quoted(body.name)}` : `-d ${quoted(body)}`;
  return `curl ${quoted(new URL(path, document.baseURI).href)}${key} ${data}`;
}
