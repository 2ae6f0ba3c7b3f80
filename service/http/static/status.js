// Shows that the page is waiting, and what went wrong.
import { hasKey } from "./api.js";
import { byId, element, setChildren } from "./elements.js";

const problem = element("p", { id: "problem", className: "problem", role: "alert" });

// Says that the page is waiting, if the work takes longer than `patienceMs`.
export async function whileWaiting(work, patienceMs) {
  const timer = setTimeout(showWaiting, patienceMs, true);
  try {
    await work();
  } finally {
    clearTimeout(timer);
    showWaiting(false);
  }
}

function showWaiting(isWaiting) {
  byId("waiting").hidden = !isWaiting;
  byId("workspace").classList.toggle("waiting", isWaiting);
}

// For an error that is not the input's fault. Null clears it.
export function showError(error) {
  const needsKey = error?.status === 401;
  let message = error?.message ?? "";
  if (needsKey) message = hasKey() ? "That is not this server's API key." : "";
  setChildren(byId("error"), [message]);
  byId("failure").hidden = !message;
  byId("retry").hidden = needsKey;
  byId("key-form").hidden = !needsKey;
  if (needsKey) byId("key").focus();
}

// Puts a message about the input just after a field.
export function showProblem(message, field) {
  problem.textContent = message;
  field.after(problem);
  const control = field.querySelector("input:not([hidden]), select, textarea");
  if (control) control.ariaInvalid = true;
}

export function clearProblem() {
  problem.remove();
  for (const control of document.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}
