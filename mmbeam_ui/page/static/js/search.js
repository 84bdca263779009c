// One search: its trees as they grow, and then what it found.

import { count } from "./format.js";
import { Call } from "./server.js";
import { Tree } from "./tree/tree.js";

export class Search {
  view = null; // see view.py
  levels = {}; // by search, as an export stores them
  status = "Waiting in the queue";
  attachments = [];
  #trees = new Map();
  #call = null;

  static opened(view) {
    return Object.assign(new Search(), { view, levels: view.saved.page.trees });
  }

  /** Resolves when the search ends or is stopped. */
  async run(attachments, options, onProgress) {
    Object.assign(this, { attachments, options });
    const onQueued = (ahead) => {
      if (ahead) this.status = `Waiting in the queue, behind ${count(ahead, "other")}`;
      onProgress();
    };
    const onReply = ({ status, levels = {}, view }) => {
      for (const [segment, added] of Object.entries(levels))
        (this.levels[segment] ??= []).push(...added);
      this.status = status ?? this.status;
      if (view) this.view = view;
      else if (!this.view) onProgress();
    };
    const files = attachments.map((each) => each.uploaded);
    this.#call = new Call("search", [files, options], { onReply, onQueued });
    await this.#call.done;
  }

  /** The server then ranks what it has found. */
  stop() {
    if (!this.#call?.started) return this.abandon();
    new Call("stop", [this.#call.session]).done.catch(() => this.abandon());
  }

  abandon() {
    this.#call?.abandon();
  }

  get hasGrown() {
    return Object.keys(this.levels).length > 0;
  }

  get saved() {
    return { ...this.view.saved, page: { ...this.view.saved.page, trees: this.levels } };
  }

  /** The beams and greedy of a segment, or with null of the whole recording. */
  ranking(segment) {
    const { saved } = this.view;
    if (saved.stopped) return saved.stopped[segment];
    return saved.segments.find((each) => each.index === segment) ?? saved;
  }

  tree(segment) {
    // Levels arrive under their search's number, and a segment may have needed a second search.
    const number = (this.view && this.ranking(segment).search) ?? segment;
    if (!this.#trees.has(number)) this.#trees.set(number, new Tree());
    const tree = this.#trees.get(number);
    for (const level of this.levels[number]?.slice(tree.levels) ?? []) tree.grow(level);
    if (this.view) tree.conclude(this.ranking(segment), this.view.saved.widths);
    else tree.rankLiveBeams();
    return tree;
  }
}
