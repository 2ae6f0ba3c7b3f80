// A text's tokens, each shaded by its gate, for each layer that has a gate a token.
import { element } from "./elements.js";

// A subword tokenizer marks either the pieces that continue a word, or those that start one.
const CONTINUES = /^##(?=.)/u;
const STARTS = /^[Ġ▁]/u;

function pieces(tokens) {
  const marksStarts = tokens.some((token) => STARTS.test(token));
  return tokens.map((token) =>
    marksStarts
      ? { space: STARTS.test(token), text: token.replace(STARTS, "") || " " }
      : { space: !CONTINUES.test(token), text: token.replace(CONTINUES, "") },
  );
}

// Gates differ little within a text, so the shades span its own lowest and highest.
function sentence(tokens, gates, layer) {
  const [low, high] = [Math.min(...gates), Math.max(...gates)];
  const words = pieces(tokens).flatMap(({ space, text }, n) => {
    const word = element("span", { className: "token", title: `T = ${gates[n].toFixed(3)}` }, text);
    word.style.setProperty("--open", high > low ? (gates[n] - low) / (high - low) : 0.5);
    return space && n ? [" ", word] : [word];
  });
  const caption = `Layer ${layer}: T from ${low.toFixed(3)}, unshaded, to ${high.toFixed(3)}`;
  return element(
    "figure",
    {},
    element("figcaption", { className: "faint" }, caption),
    element("p", { className: "sentence", dir: "auto" }, ...words),
  );
}

export function sentences({ tokens, gate_positions: layers }) {
  const hasGateEach = (gates) => gates.length === tokens.length && typeof gates[0] === "number";
  return (tokens ? layers : []).flatMap((gates, n) => (hasGateEach(gates) ? [sentence(tokens, gates, n)] : []));
}
