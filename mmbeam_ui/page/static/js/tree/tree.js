// A search's tokens as linked nodes, each knowing the best beam that runs through it.

export class Tree {
  root = makeNode(null, null, "", 0);
  columns = []; // every node, by step
  widths = []; // the schedule, by step
  levels = 0; // how many were grown
  leaves = []; // where each beam ends, by rank
  greedyLeaf = this.root;
  concluded = false;
  #live = [this.root];

  /** Adds one step; see growth.py. */
  grow({ width, beams, finished, greedy }) {
    const add = ([parent, ...token]) => this.#add(this.#live[parent], ...token);
    for (const twig of finished) add(twig).ends = true;
    const live = beams.map(add);
    if (greedy) this.#followGreedy(...greedy.slice(1));
    if (live.length) this.#live = live;
    this.widths[this.levels++] = width;
  }

  rankLiveBeams() {
    this.#rank(this.#live.filter((node) => node !== this.root));
  }

  /** Marks the final beams. A result that was saved without its tree gives just their paths. */
  conclude(ranking, schedule) {
    if (this.concluded) return;
    this.concluded = true;
    const walk = (output, from, next) => {
      const { token_ids: ids, token_texts: texts, token_logprobs: logprobs } = output;
      const leaf = ids.reduce((node, id, at) => next(node, id, texts[at], logprobs[at]), from);
      leaf.ends ||= output.finish_reason === "stop";
      return leaf;
    };
    const follow = (node, id, ...rest) => childOf(node, id) ?? this.#add(node, id, ...rest);
    this.#rank(ranking.beams.map((beam) => walk(beam, this.root, follow)));
    this.greedyLeaf = this.root;
    walk(ranking.greedy, this.root, (_, ...token) => this.#followGreedy(...token));
    if (!this.levels)
      this.widths = this.columns.map((_, step) => schedule[step] ?? schedule.at(-1));
  }

  #add(parent, token, text, logprob) {
    const node = makeNode(parent, token, text, logprob);
    parent.children.push(node);
    (this.columns[node.step] ??= []).push(node);
    for (let at = parent; at && at.reach < node.step; at = at.parent) at.reach = node.step;
    return node;
  }

  #followGreedy(token, text, logprob) {
    let node = childOf(this.greedyLeaf, token);
    if (!node)
      node = Object.assign(this.#add(this.greedyLeaf, token, text, logprob), { outside: true });
    node.greedy = true;
    return (this.greedyLeaf = node);
  }

  #rank(leaves) {
    for (const leaf of this.leaves) {
      leaf.rank = null;
      for (let at = leaf; at && at.best !== Infinity; at = at.parent) at.best = Infinity;
    }
    this.leaves = leaves;
    leaves.forEach((leaf, index) => {
      leaf.rank = index + 1;
      for (let at = leaf; at && at.best === Infinity; at = at.parent) at.best = leaf.rank;
    });
  }
}

function makeNode(parent, token, text, logprob) {
  const step = parent ? parent.step + 1 : -1;
  return {
    parent,
    token,
    text,
    logprob,
    step,
    total: (parent?.total ?? 0) + logprob,
    children: [],
    reach: step, // the last step of any descendant
    best: Infinity, // the rank of the best beam through it; none if it was pruned
    rank: null, // of the beam that ends here
    ends: false, // its token finished a beam
    greedy: false,
    outside: false, // greedy's, after the beams had dropped it
  };
}

const childOf = (node, token) => node.children.find((child) => child.token === token);

export const isKept = (node) => node.best !== Infinity;

/** Beams come first, by rank; then greedy; then the branches that lived longest. */
export function byImportance(a, b) {
  if (a.best !== b.best) return a.best < b.best ? -1 : 1;
  return b.greedy - a.greedy || b.reach - a.reach || b.total - a.total;
}

export function pathTo(node) {
  const path = [];
  for (let at = node; at.parent; at = at.parent) path.push(at);
  return path.reverse();
}

/** Where the most important path through `node` ends. */
export function leafOf(node) {
  let leaf = node;
  while (leaf.children.length && !(leaf.rank && leaf.rank === node.best)) {
    leaf = leaf.children.toSorted(byImportance)[0];
  }
  return leaf;
}

export const textOf = (nodes) => nodes.map((node) => node.text).join("");
