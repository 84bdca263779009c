// The answer that the beams agree on most, with its disputed words; or else the choices' odds.

import { $, fill, html } from "./dom.js";
import { count, percent } from "./format.js";
import { setup } from "./server.js";

const AGREED = setup.disputedBelow;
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
  const disputed = words.filter((word) => word.agreement < AGREED);
  const characters = [...text]; // Python counts these, and not UTF-16 units
  let at = 0;
  const marked = disputed.flatMap((word) => {
    const before = characters.slice(at, word.start).join("");
    at = word.start + [...word.text].length;
    const title = readings(word).map(({ text, share }) => `${text || "nothing"} ${percent(share)}`);
    return [before, html("span.disputed", { title: title.join("\n") }, word.text)];
  });
  const worst = new Set(
    disputed.toSorted((a, b) => a.agreement - b.agreement).slice(0, MOST_WORDS),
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
    !disputed.length && html("p.help", `Every word has at least ${percent(AGREED)} agreement.`),
    unlisted > 0 && html("p.help", `And ${count(unlisted, "more disputed word")}, dotted above.`),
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

const readings = (word) => [{ text: word.text, share: word.agreement }, ...word.alternatives];

function reading({ text, share }) {
  const word = text ? html("bdi", text) : html("i", "nothing");
  return html("span.reading", { style: `--share: ${share}` }, word, html("small", percent(share)));
}
