// Rewords the server's messages, which name a place in the request, for someone using the page.

const WHOLE_INPUT = /^(?:instances\[0\]|the form's file 1 \("image"\)|the body|the input(?= runs))/;
const NUMBER_ADVICE = "; type it with no separator for thousands, and a point for decimals";

// `subject` names the whole input.
export function inPageWords(message, subject) {
  return message
    .replace(/^instances\[0\](?:: |\.)/, "")
    .replace(/^instances\[0\]\[(\d+)\](?= )/, (_, index) => `Value ${Number(index) + 1}`)
    .replace(/^instances\[0\](?=\[)/, "The value at ")
    .replace(WHOLE_INPUT, () => subject)
    .replace(/^the request's images have/, () => `${subject} has`)
    .replace(/; send it as a number$/, NUMBER_ADVICE)
    .replace(/; send fewer [^;]*$/, "");
}
