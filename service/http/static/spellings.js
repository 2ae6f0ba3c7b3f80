// Undoes what a tokenizer does to the characters of its tokens.
//
// A reply does not say which tokenizer it had, and a mark of one may be a letter for another, as Ġ
// is. So every reading is tried, and the text decides.
import { highest } from "./elements.js";

const PIECE_MARKS = /^##(?=.)|▁|<\/w>$|(?<=.)@@$/gu;
const BYTE_TOKEN = /^<0x([0-9A-F]{2})>$/;
const BYTE_OF_CHARACTER = byteAlphabet();

// Returns each token's characters, and the `fold` that makes those of the text comparable.
export function spell(tokens, text) {
  const candidates = [];
  for (const fold of [withAccents, withoutAccents]) {
    for (const bytesOf of [asWord, asPiece, asBytes]) {
      const spellings = decoded(tokens.map(bytesOf)).map(fold);
      candidates.push({ spellings, fold, found: countFound(spellings, fold(text)) });
    }
  }
  const most = highest(candidates.map((candidate) => candidate.found));
  return candidates.find((candidate) => candidate.found === most);
}

function countFound(spellings, text) {
  return spellings.filter((spelling) => text.includes(spelling)).length;
}

// Leaves out spaces and case, and takes composed characters apart.
function withAccents(text) {
  const plain = text.normalize("NFKD").toUpperCase();
  return plain.replace(/[\s\p{Cc}\p{Cf}]/gu, "");
}

function withoutAccents(text) {
  return withAccents(text).replace(/\p{Mn}/gu, "");
}

// A character whose bytes are split among tokens goes to the last of them.
function decoded(bytesByToken) {
  const decoder = new TextDecoder();
  return bytesByToken.map((bytes) => decoder.decode(bytes, { stream: true }));
}

function asWord(token) {
  return new TextEncoder().encode(token);
}

// For WordPiece, SentencePiece and BPE over characters.
function asPiece(token) {
  const byte = token.match(BYTE_TOKEN);
  if (byte) return Uint8Array.of(parseInt(byte[1], 16));
  return asWord(token.replace(PIECE_MARKS, ""));
}

// For byte-level BPE.
function asBytes(token) {
  const bytes = [...token].map((character) => BYTE_OF_CHARACTER.get(character));
  return bytes.includes(undefined) ? asWord(token) : Uint8Array.from(bytes);
}

// GPT-2 writes a byte as that character of Latin-1, or if it is unprintable as the next spare one.
function byteAlphabet() {
  const alphabet = new Map();
  let spare = 256;
  for (let byte = 0; byte < 256; byte++) {
    let character = String.fromCharCode(byte);
    if (/[\p{C}\p{Z}]/u.test(character)) {
      character = String.fromCharCode(spare);
      spare += 1;
    }
    alphabet.set(character, byte);
  }
  return alphabet;
}
