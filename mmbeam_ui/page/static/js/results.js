// Shows a search, and keeps the beams, the tree and the inspector on the same token.

import { BeamsPanel } from "./beams.js";
import { showComparison } from "./comparison.js";
import { showConsensus } from "./consensus.js";
import { $, fill, html } from "./dom.js";
import { offerExports } from "./exports.js";
import { count, percent } from "./format.js";
import { inspect, keepClear } from "./inspector.js";
import { playWith, silence } from "./player.js";
import { showReceived } from "./received.js";
import { markSegment, segmentName, showSegments } from "./segments.js";
import { TreePanel } from "./tree/panel.js";
import { isKept, leafOf, pathTo } from "./tree/tree.js";

const STOPPED = "Stopped early. These are the beams as they stood.";

export class Results {
  #beams = new BeamsPanel((rank, at) => this.#chooseToken(rank, at));
  #panel = new TreePanel((node) => this.#choose(node));
  #tree = null;

  /** `onContinue(search, part, prefix)` searches again. `filesOf(search)` gives its attachments. */
  constructor({ onContinue, filesOf }) {
    Object.assign(this, { onContinue, filesOf });
    document.addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape") this.#choose(null);
      if (key === "Enter" && target.matches("#tree, .beam"))
        $("#inspector:not([hidden]) #continue")?.click();
    });
  }

  clear() {
    silence();
    this.#choose(null);
    $("#outcome").hidden = true;
  }

  showLive(search, segment) {
    this.search = null;
    $("#outcome").hidden = $("#search-tree").hidden = false;
    $("#play").hidden = true;
    showSegments(null);
    showConsensus(null);
    showComparison([]);
    this.#tree = search.tree(segment);
    this.#beams.showLive(this.#tree);
    this.#panel.show(this.#tree);
  }

  show(searches, search = searches[0]) {
    this.clear();
    this.search = search;
    const { view } = search;
    $("#outcome").hidden = false;
    fill(
      $("#warnings"),
      (view.saved.stopped ? [STOPPED] : view.saved.warnings).map((text) => html("li", text)),
    );
    showComparison(searches, search, (chosen) => this.show(searches, chosen));
    showSegments(view, this.#recording, (segment) => this.#showSegment(segment));
    showReceived(view);
    this.#showSegment(view.parts[0].segment);
  }

  get #recording() {
    return this.filesOf(this.search)?.[0]?.url;
  }

  #showSegment(segment) {
    const { search } = this;
    this.#choose(null);
    this.part = search.view.parts.find((part) => part.segment === segment) ?? search.view.whole;
    const { verdict, changes, start = null, end } = this.part;
    const ranking = search.ranking(segment);
    const isSilent = !ranking.greedy.token_ids.length;
    markSegment(segment);
    fill($("#verdict"), isSilent ? "There was nothing to transcribe." : verdict);
    fill($("#facts"), facts(search.view, this.part, ranking, isSilent));
    $("#play").hidden = start === null || !this.#recording;
    playWith($("#play"), this.#recording, start, end);
    this.#beams.show(ranking, changes);
    showConsensus(ranking);
    this.#tree = segment === null || isSilent ? null : search.tree(segment);
    $("#search-tree").hidden = !this.#tree;
    if (this.#tree) this.#panel.show(this.#tree);
    offerExports(search, () => this.#tree && this.#panel.scene);
  }

  #chooseToken(rank, at) {
    if (!this.#tree) return;
    const leaf = rank ? this.#tree.leaves[rank - 1] : this.#tree.greedyLeaf;
    // A click beside the words goes to where the beam leaves those above it.
    const path = pathTo(leaf);
    if (!path.length) return;
    const parting = path.find((node) =>
      rank > 1 ? node.best === rank : !(node.greedy && node.best === 1),
    );
    this.#choose(path[at] ?? parting ?? leaf, leaf, rank);
    keepClear($(`.rankings [data-rank="${rank}"] .token.chosen`));
  }

  #choose(node, leaf = node && leafOf(node), rank = node && isKept(node) && node.best) {
    if (node && !this.search) return;
    const ranks = node ? new Set([rank, node.greedy && 0].filter((each) => each !== false)) : [];
    this.#beams.mark(ranks, node?.step);
    this.#panel.choose(node, leaf);
    const isFree = !this.search?.view.saved.options.choices; // choices take no prefix
    inspect(node, leaf, {
      onChoose: (other) => this.#choose(other),
      onContinue: isFree && ((prefix) => this.onContinue(this.search, this.part, prefix)),
    });
  }
}

function facts({ saved, parts }, part, { beams, coverage }, isSilent) {
  const place = parts.length > 1 && (parts.includes(part) ? segmentName(part) : "Whole recording");
  const covered = `${count(beams.length, "beam")}, holding ${percent(coverage)} of the model's probability`;
  const seconds = saved.timing && `${(saved.timing.total - saved.timing.load).toFixed(2)} s`;
  return [place, !isSilent && covered, saved.model, seconds].filter(Boolean).join(" · ");
}
