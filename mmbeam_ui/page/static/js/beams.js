// The ranked beams and greedy, live and final.

import { $, $$, button, fill, html, reveal } from "./dom.js";
import { count, fixed, percent } from "./format.js";
import { tokenText } from "./tokens.js";
import { pathTo, textOf } from "./tree/tree.js";

const UNFINISHED = { length: "cut off", blocked: "blocked by the options" };
const FLAWS = { loop: "loops", incomplete: "leaves speech out" };
const LIVE_BEAMS = 12;
const TOKENS_AT_ONCE = 10_000; // more wait behind a button, so that any result shows at once

export class BeamsPanel {
  #list = $("#beams");
  #ranking = null;
  #groups = []; // of beams with one text
  #shown = 0;

  /** `onChoose(rank, at)` names a token of a beam, or with rank 0 of greedy. */
  constructor(onChoose) {
    this.onChoose = onChoose;
    for (const element of [this.#list, $("#greedy")]) {
      element.onclick = (event) => this.#click(event);
      element.onkeydown = (event) => this.#press(event);
    }
  }

  showLive(tree) {
    this.#ranking = null;
    const draft = (leaf, rank) => [
      rank && html("span.rank", rank),
      html("div", html("p.text", { dir: "auto" }, textOf(pathTo(leaf)).trim())),
      html("div.figures", html("span", { title: "Log-probability so far" }, fixed(leaf.total, 2))),
    ];
    const rows = tree.leaves
      .slice(0, LIVE_BEAMS)
      .map((leaf) => html("li.draft", draft(leaf, leaf.rank)));
    const rest = tree.leaves.length - rows.length;
    fill(this.#list, rows, rest > 0 && html("li.help.more", `and ${rest} more`));
    fill($("#greedy"), html("div.draft", draft(tree.greedyLeaf, null)));
  }

  show(ranking, changes) {
    const groups = new Map();
    for (const beam of ranking.beams)
      groups.set(beam.text, [...(groups.get(beam.text) ?? []), beam]);
    [this.#ranking, this.changes, this.#groups, this.#shown] = [
      ranking,
      changes,
      [...groups.values()],
      0,
    ];
    fill(this.#list).scrollTop = 0;
    this.#showMore();
    $(".beam", this.#list).tabIndex = 0;
    const { greedy, greedy_rank: rank } = ranking;
    const line = numbers(greedy, rank && tag(`beam ${rank}`));
    fill($("#greedy"), html("div.beam", { "data-rank": 0, tabindex: 0 }, tokenText(greedy), line));
  }

  /** Marks token `at` in the rows with these ranks, and scrolls to the first. */
  mark(ranks, at) {
    for (const marked of $$(".rankings .chosen")) marked.classList.remove("chosen");
    if (!this.#ranking) return;
    for (const rank of ranks) {
      const find = () => $(`.rankings [data-rank="${rank}"]`);
      while (!find() && this.#shown < this.#groups.length) this.#showMore();
      const row = find();
      row.classList.add("chosen");
      $$(".token", row)
        .find((token) => token.dataset.at >= at)
        ?.classList.add("chosen");
      if (!rank) continue;
      if (row.closest("details")) row.closest("details").open = true;
      reveal(this.#list, row);
    }
  }

  #showMore() {
    $(".more", this.#list)?.remove();
    for (let tokens = 0; tokens < TOKENS_AT_ONCE && this.#shown < this.#groups.length;) {
      const [beam, ...same] = this.#groups[this.#shown++];
      const summary = html(
        "summary",
        `Same text in other tokens: beam ${same.map((each) => each.rank).join(", ")}`,
      );
      const folded =
        same.length > 0 &&
        html(
          "details",
          summary,
          same.map((each) => this.#row(each, true)),
        );
      this.#list.append(html("li", this.#row(beam, false), folded));
      tokens += (1 + same.length) * (beam.token_ids.length + 20);
    }
    const rest = this.#groups.length - this.#shown;
    if (rest)
      this.#list.append(
        html(
          "li.more",
          button(`Show more (${rest} left)`, () => this.#showMore()),
        ),
      );
  }

  #row(beam, isFolded) {
    const isGreedy = beam.rank === this.#ranking.greedy_rank;
    const share = {
      title: "This text's share of the beams' probability",
      style: `--share: ${beam.share}`,
    };
    return html(
      "div.beam",
      { "data-rank": beam.rank, tabindex: -1 },
      html("span.rank", beam.rank),
      html(
        "div",
        tokenText(beam, this.changes[beam.rank - 1]),
        numbers(beam, isGreedy && tag("greedy", "greedy")),
      ),
      !isFolded && html("div.figures", html("span.share", share, percent(beam.share))),
    );
  }

  #click({ target }) {
    const row = target.closest(".beam");
    if (!row || !getSelection().isCollapsed) return;
    this.onChoose(
      Number(row.dataset.rank),
      Number(target.closest(".token")?.dataset.at ?? Infinity),
    );
  }

  /** Up and down go from beam to beam; left and right, from token to token. */
  #press(event) {
    let row = event.target.closest(".beam");
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1, " ": 0 }[event.key];
    if (!row || move === undefined) return;
    event.preventDefault();
    const tokens = $$(".token", row);
    let index = tokens.findIndex((token) => token.matches(".chosen"));
    if (/Up|Down/.test(event.key)) {
      const rows = $$(".beam", event.currentTarget).filter(
        (each) => !each.closest("details:not([open])"),
      );
      row.tabIndex = -1;
      row = rows[rows.indexOf(row) + move] ?? row;
      row.tabIndex = 0;
      row.focus();
    } else index += move;
    const token = tokens[Math.min(tokens.length - 1, Math.max(0, index))];
    this.onChoose(Number(row.dataset.rank), Number(token?.dataset.at ?? 0));
  }
}

const tag = (text, kind = "plain") => html(`span.tag.${kind}`, text);

function numbers({ score, logprob, token_ids: tokens, finish_reason: reason, flaw }, label) {
  const figures = `Score ${fixed(score, 3)} · logprob ${fixed(logprob, 2)} · ${count(tokens.length, "token")}`;
  return html(
    "p.numbers",
    figures,
    reason === "stop" ? " · finished" : [" ", tag(UNFINISHED[reason], "warning")],
    flaw && [" ", tag(FLAWS[flaw], "warning")],
    label && [" ", label],
  );
}
