// The chosen token: its odds, its fate, its rivals, and a way to search again from it.

import { $, button, fill, html } from "./dom.js";
import { fixed, percent } from "./format.js";
import { shown } from "./tree/layout.js";
import { isKept, pathTo, textOf } from "./tree/tree.js";

const CONTEXT_TOKENS = 8;
const MOST_RIVALS = 6;
const CLEARANCE = 12; // pixels
// A token that carries on a word, in a script that puts spaces between words.
const CARRIES_ON = /^(?![\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}])[\p{L}\p{M}\p{N}'’]/u;

export function inspect(node, leaf, { onChoose, onContinue }) {
  const card = $("#inspector");
  const hadFocus = card.contains(document.activeElement);
  card.hidden = !node;
  if (!node) return;
  const path = pathTo(leaf);
  const context = path.slice(Math.max(0, node.step - CONTEXT_TOKENS), node.step);
  const rivals = node.parent.children
    .toSorted((a, b) => b.logprob - a.logprob)
    .slice(0, MOST_RIVALS);
  const rival = (each) =>
    button(
      [html("bdi", nameOf(each)), html("small", percent(Math.exp(each.logprob)))],
      () => onChoose(each),
      {
        "aria-pressed": String(each === node),
      },
    );
  const prefix = throughWord(path, node.step);
  fill(
    card,
    html(
      "div",
      html(
        "p.text",
        { dir: "auto" },
        node.step > CONTEXT_TOKENS && "…",
        shown(textOf(context)).trimStart(),
        node.text.startsWith(" ") && " ",
        html("mark", nameOf(node)),
      ),
      html(
        "p.help",
        `Step ${node.step + 1} · ${percent(Math.exp(node.logprob))} likely · `,
        `logprob ${fixed(node.total, 2)} so far · ${fate(node)}`,
      ),
    ),
    rivals.length > 1 && html("div.chips", html("span", "Rivals"), rivals.map(rival)),
    onContinue &&
      prefix &&
      button("Continue from here", () => onContinue(prefix), { id: "continue", class: "primary" }),
    button("×", () => onChoose(null), { class: "quiet close", "aria-label": "Close" }),
  );
  if (hadFocus) $("[aria-pressed=true]", card)?.focus();
}

/** Scrolls the page if the inspector has opened over `element`. */
export function keepClear(element) {
  const { top } = $("#inspector").getBoundingClientRect();
  const hidden = element?.getBoundingClientRect().bottom - top;
  if (hidden > -CLEARANCE) scrollBy(0, hidden + CLEARANCE);
}

const nameOf = (node) =>
  shown(node.text).trim() ||
  (node.ends ? "(end)" : node.text ? "(space)" : "(part of a character)");

function fate(node) {
  const greedy = node.greedy ? ", and greedy's choice" : "";
  if (isKept(node)) return `in beam ${node.best}${greedy}`;
  if (node.outside) return "greedy's alone: the beams had dropped this path";
  if (node.ends) return `finished, but outranked${greedy}`;
  return `its last branch ended after step ${node.reach + 1}${greedy}`;
}

/** The text up to the end of the word that token `step` is part of. */
function throughWord(path, step) {
  let end = step + 1;
  const isInside = (at) =>
    path[at - 1].text === "" || (CARRIES_ON.test(path[at].text) && /\S$/.test(path[at - 1].text));
  while (end < path.length && isInside(end)) end++;
  return textOf(path.slice(0, end)).trim();
}
