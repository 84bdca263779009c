// Two schedules on one input, side by side.

import { $, button, fill, html } from "./dom.js";
import { fixed, percent, scheduleText } from "./format.js";
import { plot } from "./schedule.js";

/** `searches` have ended. The one that is `shown` fills the rest of the page. */
export function showComparison(searches, shown, onChoose) {
  const section = $("#comparison");
  section.hidden = searches.length < 2;
  if (section.hidden) return;
  const results = searches.map((search) => search.view.saved);
  const side = (search, index) => {
    const [result, other] = [results[index], results[1 - index]];
    const ranking = result.beams ? result : search.ranking(search.view.parts[0].segment);
    const [best, answer] = [ranking.beams[0], ranking.consensus.text];
    const against = (read) =>
      index && read(other) ? ` (${(read(result) / read(other)).toFixed(1)}×)` : "";
    const figures = {
      "Best score": fixed(best.score, 3),
      Covers: result.beams && percent(result.coverage),
      "Cost in rows":
        result.rows && result.rows.toLocaleString("en") + against((each) => each.rows),
      Searching: result.timing && `${result.timing.search.toFixed(2)} s`,
    };
    const rows = Object.entries(figures).filter(([, value]) => value);
    const isSame = index > 0 && answer === other.consensus?.text;
    return html(
      search === shown ? "article.card.shown" : "article.card",
      html("header", html("h3", scheduleText(result.widths)), plot(result.widths)),
      html("p.text", { dir: "auto" }, answer, isSame && html("span.tag", "same answer")),
      html(
        "dl",
        rows.map(([name, value]) => html("div", html("dt", name), html("dd", value))),
      ),
      button(search === shown ? "Shown below" : "Show its beams", () => onChoose(search), {
        "aria-pressed": String(search === shown),
      }),
    );
  };
  const hadFocus = section.contains(document.activeElement);
  fill(section, searches.map(side));
  if (hadFocus) $("[aria-pressed=true]", section).focus();
}
