// The answer that the beams agree on most, with its doubtful words; or else the choices' odds.

import { $, fill, html } from "./dom.js";
import { count, percent } from "./format.js";
import { setup } from "./server.js";

const SURE = setup.doubtfulBelow;
const [MOST_WORDS, MOST_ALTERNATIVES] = [5, 3]; // listed; the others show theirs on hover

export function showConsensus(ranking) {
  const card = $("#consensus");
  card.hidden = !ranking || !ranking.consensus.text;
  if (card.hidden) return;
  const [heading, note, ...body] = ranking.choices
    ? choices(ranking.choices)
    : consensus(ranking.consensus);
  fill($("h3", card), heading);
  fill($("header .help", card), note);
  fill($(":scope > div", card), body);
}

function consensus({ text, rank, risk, words }) {
  const disputed = words.filter((word) => sureness(word) < SURE);
  const characters = [...text]; // Python counts these, and not UTF-16 units
  let at = 0;
  const marked = disputed.flatMap((word) => {
    const before = characters.slice(at, word.start).join("");
    at = word.start + [...word.text].length;
    const others = word.alternatives.map(({ text }) => `or ${text || "nothing"}`);
    const title = [`${percent(sureness(word))} likely to be right`, ...others];
    return [before, html("span.disputed", { title: title.join("\n") }, word.text)];
  });
  const worst = new Set(
    disputed.toSorted((a, b) => sureness(a) - sureness(b)).slice(0, MOST_WORDS),
  );
  const row = (word) =>
    html(
      "li",
      { dir: "auto" },
      readings(word)
        .slice(0, 1 + MOST_ALTERNATIVES)
        .map(reading),
    );
  const unlisted = disputed.length - worst.size;
  return [
    "Consensus",
    [rank && `Beam ${rank} · `, `differs by ${risk.toFixed(1)} words on average`],
    html("p.text", { dir: "auto" }, marked, characters.slice(at).join("")),
    html("ul.disputes", disputed.filter((word) => worst.has(word)).map(row)),
    !disputed.length &&
      html("p.help", `Every word has a confidence of at least ${percent(SURE)}.`),
    unlisted > 0 && html("p.help", `And ${count(unlisted, "more doubtful word")}, dotted above.`),
  ];
}

function choices({ found, total, not_reached: missed }) {
  return [
    "Choices",
    `${percent(total)} of the model's probability`,
    html(
      "ul.disputes",
      found.map((choice) => html("li", reading(choice))),
    ),
    missed > 0 && html("p.help", `The search did not reach ${count(missed, "choice")}.`),
  ];
}

const sureness = (word) => word.confidence ?? word.agreement; // older files have no confidence

/** The word with its confidence. Its alternatives share no more than the doubt that is left. */
function readings(word) {
  const doubt = Math.min((1 - sureness(word)) / (1 - word.agreement), 1);
  const others = word.alternatives.map(({ text, share }) => ({ text, share: share * doubt }));
  return [{ text: word.text, share: sureness(word) }, ...others];
}

function reading({ text, share }) {
  const word = text ? html("bdi", text) : html("i", "nothing");
  return html("span.reading", { style: `--share: ${share}` }, word, html("small", percent(share)));
}
