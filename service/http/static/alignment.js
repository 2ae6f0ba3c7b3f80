// Finds where each of a list of spellings lies in a text.

// Returns each one's offset, or null for one that is not there, such as [CLS] or [UNK].
// As in a diff, the longest run is placed first, and then what lies on each side of it.
export function align(spellings, text) {
  const offsets = spellings.map(() => null);

  // Places the spellings from `first` up to `last` in the text from `start` up to `end`.
  function placeWithin(first, last, start, end) {
    const run = longestRun(spellings.slice(first, last), text.slice(start, end));
    if (!run.count) return;
    const runFirst = first + run.first;
    const runLast = runFirst + run.count;
    let offset = start + run.start;
    placeWithin(first, runFirst, start, offset);
    for (let index = runFirst; index < runLast; index++) {
      offsets[index] = offset;
      offset += spellings[index].length;
    }
    placeWithin(runLast, last, offset, end);
  }
  placeWithin(0, spellings.length, 0, text.length);
  return offsets;
}

// Returns the most spellings that follow each other in the text, as {first, count, start}.
function longestRun(spellings, text) {
  let best = { count: 0 };
  for (let first = 0; first + best.count < spellings.length; first++) {
    if (!spellings[first]) continue;
    let start = text.indexOf(spellings[first]);
    while (start >= 0) {
      const count = runLength(spellings, first, text, start);
      if (count > best.count) best = { first, count, start };
      start = text.indexOf(spellings[first], start + 1);
    }
  }
  return best;
}

function runLength(spellings, first, text, start) {
  let index = first;
  let offset = start;
  while (index < spellings.length && text.startsWith(spellings[index], offset)) {
    offset += spellings[index].length;
    index += 1;
  }
  return index - first;
}
