// A long recording's transcript, a row for each segment.

import { $, $$, button, fill, html } from "./dom.js";
import { clock } from "./format.js";
import { playWith } from "./player.js";

/** `url` is the recording's, if it is at hand. `onChoose` gets a segment, or null for the whole. */
export function showSegments(view, url, onChoose) {
  const card = $("#segments");
  card.hidden = !view || view.parts.length < 2;
  if (card.hidden) return;
  const choice = (segment, when, text) =>
    button([html("b", when), text], () => onChoose(segment), {
      class: "segment",
      value: segment ?? "",
    });
  const row = ({ segment, start, end, text }) => {
    const when = segmentName({ segment, start, end });
    const play = html("button.play", { type: "button", "aria-label": `Play ${when}` });
    const canPlay = url && start !== null;
    return html(
      "li",
      choice(segment, when, html("span", { dir: "auto" }, text)),
      canPlay && playWith(play, url, start, end),
    );
  };
  const about = html("span.help", "Beams over the whole recording");
  fill($("ol", card), view.parts.map(row), view.whole && html("li", choice(null, "Whole", about)));
}

export const segmentName = ({ segment, start, end }) =>
  start === null ? `Segment ${segment + 1}` : `${clock(start)}–${clock(end)}`;

export function markSegment(segment) {
  for (const each of $$("#segments .segment"))
    each.ariaPressed = each.value === String(segment ?? "");
}
