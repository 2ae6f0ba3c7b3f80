// The page's address, which names a model as #NAME, or one of its versions as #NAME/VERSION.

// Returns {name, version}. Either may be empty.
export function readAddress() {
  const [name, version = ""] = location.hash.slice(1).split("/");
  try {
    return { name: decodeURIComponent(name), version };
  } catch {
    return { name, version };
  }
}

export function hashOf(name, version) {
  const hash = `#${encodeURIComponent(name)}`;
  return version ? `${hash}/${version}` : hash;
}

// Names a model without adding to the history.
export function replaceAddress(name) {
  history.replaceState(null, "", new URL(hashOf(name), location.href));
}
