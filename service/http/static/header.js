// Shows the menu of models, and what the server last said of the open one.
import { hashOf } from "./address.js";
import { NoReply } from "./api.js";
import { byId, element, percent, setChildren } from "./elements.js";

export function showMenu(names, chosen) {
  const menu = byId("model");
  const options = names.map((name) => new Option(name, name));
  setChildren(menu, options);
  if (menu.value !== chosen) menu.value = chosen;
  menu.parentElement.hidden = !names.length;
}

export function showFacts(model) {
  const { version, layers, device, provider } = model;
  const layerCount = layers.length === 1 ? "1 gated layer" : `${layers.length} gated layers`;
  const facts = [
    fact(`Version ${version}`),
    fact(layerCount),
    fact(`Runs on ${device}`, { title: provider }),
    verdict(model.verification),
  ];
  if (model.isStaged) facts[0] = fact(`Version ${version}, staged`, { className: "staged" });
  if (!model.ready) facts.push(fact("The server is not ready", { className: "bad" }));
  setChildren(byId("facts"), facts);
}

// Replaces the facts, which are no longer known to hold.
export function showUnavailable(error) {
  let text = "Not being served";
  if (error instanceof NoReply) text = "No reply from the server";
  if (error.status === 401) text = "Locked";
  setChildren(byId("facts"), [fact(text, { className: "bad" })]);
}

export function clearHeader() {
  setChildren(byId("facts"), []);
  setChildren(byId("notices"), []);
}

function fact(text, properties) {
  return element("li", properties, text);
}

function verdict(verification) {
  const against = verification.source_compared ? "its source" : "its own graph only";
  const rows = verification.row_kind === "real" ? "" : " on made-up rows";
  const used = percent(verification.tolerance_used, 0);
  const text = `Verified against ${against}${rows}, within ${used} of the tolerance`;
  const title = [verification.reference, ...verification.warnings].join("\n");
  return fact(text, { className: "good", title });
}

// Takes a model's details, or null, and the version that the address names, if it names one.
export function showNotices(details, chosen) {
  const notices = details ? noticesOf(details, chosen) : [];
  setChildren(byId("notices"), notices);
}

function noticesOf(details, chosen) {
  const notices = [];
  if (chosen && chosen !== details.version) notices.push(trialNotice(details, chosen));
  for (const version of Object.keys(details.staged)) {
    const isInUse = version === chosen || version === details.version;
    if (!isInUse) notices.push(stagedNotice(details, version));
  }
  for (const [version, cause] of Object.entries(details.refused)) {
    notices.push(element("li", {}, `Version ${version} was refused: ${cause}`));
  }
  for (const warning of details.warnings) {
    notices.push(element("li", {}, `${details.name}: ${warning}`));
  }
  return notices;
}

function stagedNotice({ name, staged }, version) {
  const text = `Version ${version} is staged: ${staged[version].join("; ")}.`;
  return offer(text, `Try version ${version}`, hashOf(name, version));
}

function trialNotice({ name, staged, version: usual }, chosen) {
  let text = `You are trying version ${chosen}`;
  if (Object.hasOwn(staged, chosen)) text += `, which is staged: ${staged[chosen].join("; ")}`;
  if (!usual) return element("li", {}, `${text}.`);
  text += `. Requests that name no version get version ${usual}.`;
  return offer(text, `Back to version ${usual}`, hashOf(name));
}

// A link would reload a page that is at a proxy's bare prefix.
function offer(text, action, hash) {
  const button = element("button", { type: "button", value: hash }, action);
  button.onclick = () => {
    location.hash = hash;
  };
  return element("li", { className: "offer" }, element("span", {}, text), button);
}

byId("model").onchange = (event) => {
  location.hash = hashOf(event.target.value);
};
