// An output's text: each token shaded by its probability, and marked where it differs.

import { html } from "./dom.js";
import { percent } from "./format.js";

const LONGEST_REPLACED = 28; // characters shown; more would bury the beam's own words
const MOST_SHADED = 5000; // tokens; a whole long recording is shaded only by segment

/** `changes` are those of changes.py. Each token's element has its index as `data-at`. */
export function tokenText(output, changes = []) {
  const { token_texts: texts, token_logprobs: logprobs } = output;
  if (texts.length > MOST_SHADED) return unshaded(texts, changes);
  const line = html("p.text", { dir: "auto" });
  const starting = new Map(changes.map((change) => [change[0], change]));
  let [into, until, logprob, joined, started] = [line, 0, 0, 0, false];

  for (let at = 0; at <= texts.length; at++) {
    if (at >= until) into = line;
    const [, end, replaces] = starting.get(at) ?? [];
    if (end === at) line.append(replaced(replaces, at ? "del.after" : "del"));
    if (at === texts.length) break;

    // The space before a word is neither shaded nor marked.
    const [, space, text] = texts[at].match(/^(\s*(?=\S)|)(.*)$/s);
    if (started) into.append(space);
    if (end > at) {
      if (replaces) line.append(replaced(replaces, "del"));
      [into, until] = [line.appendChild(html("ins.differs")), end];
    }

    // A token that holds part of a character shares the shade of the one that completes it.
    logprob += logprobs[at];
    joined++;
    const isLast = at === texts.length - 1;
    if (texts[at] === "" && !isLast) continue;
    const isEnd = isLast && !texts[at] && output.finish_reason === "stop";
    into.append(token(text, at, Math.exp(logprob), joined, isEnd));
    [logprob, joined, started] = [0, 0, started || text !== ""];
  }
  return line;
}

function unshaded(texts, changes) {
  let at = 0;
  const marked = changes.map(([start, end, replaces]) => {
    const before = texts.slice(at, start).join("");
    at = end;
    const added = end > start && html("ins.differs", texts.slice(start, end).join(""));
    return [before, replaces && replaced(replaces, "del.after"), added];
  });
  return html("p.text.unshaded", { dir: "auto" }, marked, texts.slice(at).join(""));
}

function token(text, at, probability, joined, isEnd) {
  const what = isEnd ? "Ending here" : joined > 1 ? `These ${joined} tokens` : "This token";
  const attributes = {
    "data-at": at,
    title: `${what}: ${percent(probability)} likely`,
    style: `--doubt: ${(1 - probability).toFixed(2)}`,
  };
  return html(isEnd ? "span.token.end" : "span.token", attributes, text);
}

/** The style sheet writes these words, so that copying a beam gives only its own. */
function replaced(words, kind) {
  const short = words.length <= LONGEST_REPLACED ? words : "…";
  return html(kind, { "data-words": short, title: `In place of: ${words}` });
}
