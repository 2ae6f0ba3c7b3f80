// Cuts a text, as it was typed, into the parts that a model's tokens stand for.
// A span is the {start, end} of such a part, and a position is a token's place among the tokens.
import { align } from "./alignment.js";
import { spell } from "./spellings.js";

// A token such as [CLS] or </s> stands for no part of the text, unless it is one for the unknown.
const MARKER = /^(\[.+\]|<.+>)$/;
const UNKNOWN = /unk|oov/i;
// How tokenizers find words: at spaces, at punctuation too, and at every mark or Chinese character.
const WORD_PATTERNS = [
  /\S+/gu,
  /[\p{L}\p{M}\p{N}]+|[^\p{L}\p{M}\p{N}\s]+/gu,
  /\p{Script=Han}|[\p{L}\p{M}\p{N}]+|\S/gu,
];

// Returns a list of {text, positions, isTyped}, whose typed parts add up to the text.
// A space has no position, and an emoji may have several.
export function typedWords(text, tokens) {
  const { spellings, fold } = spell(tokens, text);
  const spans = findSpellings(text, spellings, fold);
  const isWord = (position) => spellings[position] && !isMarker(tokens[position]);
  for (const { positions, start, end } of gapsIn(spans, text)) {
    const unknowns = positions.filter(isWord);
    const found = findWords(text, start, end, unknowns.length);
    for (const [n, span] of found.entries()) spans[unknowns[n]] = span;
  }
  // A token that is only a space, or the first bytes of a character, goes with the next.
  for (let position = tokens.length - 2; position >= 0; position--) {
    if (!spellings[position]) spans[position] = spans[position + 1];
  }
  return cut(text, tokens, spans);
}

function isMarker(token) {
  return MARKER.test(token) && !UNKNOWN.test(token);
}

// Returns each spelling's span, or null. A span never parts a letter from its accents.
function findSpellings(text, spellings, fold) {
  let folded = "";
  const origins = [];
  for (const { segment, index } of new Intl.Segmenter().segment(text)) {
    folded += fold(segment);
    const span = { start: index, end: index + segment.length };
    while (origins.length < folded.length) origins.push(span);
  }
  return align(spellings, folded).map((offset, position) => {
    const { length } = spellings[position];
    if (offset === null || !length) return null;
    return { start: origins[offset].start, end: origins[offset + length - 1].end };
  });
}

// Returns each run of `positions` that have no span, with the span of the text that they lie in.
function gapsIn(spans, text) {
  const gaps = [{ positions: [], start: 0, end: text.length }];
  for (const [position, span] of spans.entries()) {
    if (span) {
      gaps.at(-1).end = span.start;
      gaps.push({ positions: [], start: span.end, end: text.length });
    } else {
      gaps.at(-1).positions.push(position);
    }
  }
  return gaps.filter((gap) => gap.positions.length);
}

// Returns the spans of the words in part of a text, or none unless it has `count` of them.
function findWords(text, start, end, count) {
  for (const pattern of WORD_PATTERNS) {
    const matches = [...text.slice(start, end).matchAll(pattern)];
    if (matches.length !== count) continue;
    return matches.map((match) => {
      const first = start + match.index;
      return { start: first, end: first + match[0].length };
    });
  }
  return [];
}

// Tokens whose spans overlap share a part. One with no span is shown as it is.
function cut(text, tokens, spans) {
  const words = [];
  let reached = 0;
  function takeUpTo(end, positions) {
    words.push({ text: text.slice(reached, end), positions, isTyped: true });
    reached = end;
  }
  for (const [position, span] of spans.entries()) {
    if (!span) {
      words.push({ text: tokens[position], positions: [position], isTyped: false });
    } else if (span.start < reached) {
      const shared = words.findLast((word) => word.isTyped);
      shared.text += text.slice(reached, span.end);
      shared.positions.push(position);
      reached = span.end;
    } else {
      takeUpTo(span.start, []);
      takeUpTo(span.end, [position]);
    }
  }
  takeUpTo(text.length, []);
  return words.filter((word) => word.text);
}
