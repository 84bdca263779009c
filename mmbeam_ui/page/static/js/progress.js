// What a running search shows: its status, and its beams and tree as they grow.

import { $, fill } from "./dom.js";
import { count } from "./format.js";

const IDLE_SHARE = 3; // the page rests this many times as long as it took to draw

export class Progress {
  #began = performance.now();
  #restUntil = 0;
  #lengths = {}; // of each segment's levels, when last drawn

  constructor(results) {
    this.results = results;
  }

  say(status, ...details) {
    const line = $("#progress [role=status]");
    if (line.textContent !== status) fill(line, status);
    const seconds = `${Math.floor((performance.now() - this.#began) / 1000)} s`;
    fill($("#progress .count"), [...details.filter(Boolean), seconds].join(" · "));
  }

  /** A long recording's segments run together; the earliest that is still growing is drawn. */
  show(search, label) {
    const segments = Object.keys(search.levels);
    const growing = segments.find((each) => search.levels[each].length !== this.#lengths[each]);
    this.segment = growing ?? this.segment;
    const levels = search.levels[this.segment];
    const where =
      levels &&
      `${segments.at(-1) > 0 ? `segment ${Number(this.segment) + 1}, ` : ""}step ${levels.length}`;
    this.say(search.status, label, where, levels && count(levels.at(-1).beams.length, "live beam"));
    const now = performance.now();
    if (growing === undefined || now < this.#restUntil) return;
    for (const each of segments) this.#lengths[each] = search.levels[each].length;
    this.results.showLive(search, Number(growing));
    this.#restUntil = now + (performance.now() - now) * (1 + IDLE_SHARE);
  }
}
