// Places a tree's nodes, like lines on a railway map.
//
// A step has as many lanes as its width, so the schedule is the outline. A node's most important
// child stays in its lane, so a beam reads from left to right, and the others take the nearest free
// one. Tokens with no fork between them form one run, and a step is only as wide as its runs need.

import { byImportance, isKept, pathTo, textOf } from "./tree.js";

export const LANE = 24; // pixels
export const GAP = 26; // before a step, for the forks
const FONT = '14px "Source Sans Pro", Arial, sans-serif';
const [NARROWEST_STEP, BADGE, CROSS] = [3, 30, 12];
const [LONGEST_RUN, RUN_ENDS] = [56, 22]; // in characters
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}]/u;
const OWN_DIRECTION = "\u2068"; // as dir="auto" does in HTML

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
const measured = new Map();
document.fonts.load(FONT).then(() => measured.clear());

function measure(text) {
  if (!measured.has(text)) measured.set(text, ruler.measureText(text).width);
  return measured.get(text);
}

export const shown = (text) => text.replaceAll("\n", "↵").replace(/\s/g, " ");

export function layOut(tree, withPruned) {
  const isShown = (node) => withPruned || isKept(node) || node.greedy;
  const start = { nodes: [], lane: 0, first: 0, last: -1, endings: [], y: 0, end: -GAP };
  const runOf = new Map([[tree.root, start]]);
  const [runs, bands] = [[], []];
  const laneOf = (node) => runOf.get(node).lane;
  const sizes = tree.columns.map((column, step) => {
    const inBeam = column.filter((node) => isShown(node) && !node.ends && !node.outside).length;
    return Math.max(withPruned ? (tree.widths[step] ?? 0) : 0, inBeam);
  });
  // Once the beams drop it, greedy runs on just outside them.
  const alone = pathTo(tree.greedyLeaf).filter((node) => node.outside);
  const greedyLane =
    lanesOf(alone.reduce((most, node) => Math.max(most, sizes[node.step]), 1)).low - 1.25;

  tree.columns.forEach((column, step) => {
    const nodes = column.filter(isShown).sort(byImportance);
    bands.push(lanesOf(sizes[step]));
    const lanes = assignLanes(
      nodes.filter((node) => !node.ends && !node.outside),
      bands[step],
      laneOf,
    );
    for (const node of nodes) {
      const from = runOf.get(node.parent);
      let run = from;
      if (node.ends) from.endings.push(node);
      else {
        const lane = lanes.get(node) ?? greedyLane;
        const { children, rank } = node.parent;
        const goesOn = lane === from.lane && !rank && children.filter(isShown).length === 1;
        if (from === start || !goesOn)
          runs.push((run = { nodes: [], from, lane, first: step, endings: [] }));
        run.nodes.push(node);
        run.last = step;
      }
      runOf.set(node, run);
    }
  });
  if (start.endings.length) {
    // The empty answer has no word to stand beside.
    const empty = { ...start, from: start, lane: bands[0].high + 1, last: 0 };
    for (const node of start.endings) runOf.set(node, empty);
    runs.push(empty);
  }

  for (const run of runs) label(run, tree);
  const xs = placeSteps(runs, tree.columns.length);
  for (const run of runs) {
    const x = xs[run.first];
    Object.assign(run, { x, y: run.lane * LANE, end: x + run.textWidth });
  }
  const lanes = [...runs.map((run) => run.lane), ...bands.flatMap((band) => [band.low, band.high])];
  const top = (lanes.reduce((a, b) => Math.min(a, b), 0) - 1) * LANE;
  const bottom = (lanes.reduce((a, b) => Math.max(a, b), 0) + 0.6) * LANE;
  const bounds = { left: -GAP - 6, right: xs.at(-1), top, bottom };
  return { tree, withPruned, runs, runOf, xs, bands, bounds };
}

/** The middle of a node's word. */
export function placeOf(scene, node) {
  const run = scene.runOf.get(node);
  if (run?.x === undefined) return null;
  const index = run.nodes.indexOf(node);
  if (index < 0) return { x: run.x + run.textWidth + BADGE / 2, y: run.y };
  const before = textOf(run.nodes.slice(0, index)).length + node.text.length / 2;
  return { x: run.x + (run.textWidth * before) / (textOf(run.nodes).length || 1), y: run.y };
}

function lanesOf(count) {
  const low = -Math.floor((count - 1) / 2);
  return count ? { low, high: low + count - 1 } : { low: 0, high: -1 };
}

function assignLanes(nodes, { low, high }, laneOf) {
  const [lanes, taken] = [new Map(), new Set()];
  const take = (node, lane) => {
    const isFree = lane >= low && lane <= high && !taken.has(lane);
    if (isFree) lanes.set(node, lane) && taken.add(lane);
    return isFree;
  };
  for (const node of nodes.filter((node) => !take(node, laneOf(node.parent)))) {
    const wanted = Math.min(high, Math.max(low, Math.round(laneOf(node.parent))));
    for (let away = 0; !take(node, wanted + away) && !take(node, wanted - away); away++);
  }
  return lanes;
}

/** Gives a run its words, with the middle of a long one left out, and the marks at its end. */
function label(run, tree) {
  const words = run.nodes.map((node) => ({ node, text: shown(node.text) }));
  if (textOf(run.nodes).length > LONGEST_RUN) {
    let [head, tail] = [0, 0];
    const from = words.findIndex((word) => (head += word.text.length) > RUN_ENDS);
    const to = words.findLastIndex((word) => (tail += word.text.length) > RUN_ENDS);
    if (to - from > 1) words.splice(from, to - from + 1, { node: words[from].node, text: " … " });
  }
  words.push(
    ...run.endings.filter((node) => node.text).map((node) => ({ node, text: shown(node.text) })),
  );
  if (words.length) {
    const isRightToLeft = RIGHT_TO_LEFT.test(words.map((word) => word.text).join(""));
    words[0].text = (isRightToLeft ? OWN_DIRECTION : "") + words[0].text.trimStart();
  }

  const tip = run.nodes.at(-1);
  const isGreedyEnd = (node) => node === tree.greedyLeaf && tree.concluded;
  run.badges = [tip, ...run.endings].flatMap((node) => [
    ...(node?.rank ? [{ node, text: node.rank, kind: node.rank === 1 ? "best" : "kept" }] : []),
    ...(isGreedyEnd(node) ? [{ node, text: "G", kind: "greedy" }] : []),
    ...(node?.ends && !node.rank && !isGreedyEnd(node)
      ? [{ node, text: "end", kind: "pruned" }]
      : []),
  ]);
  run.isCutOff = !run.badges.length && !tip.children.length && !tip.greedy;
  run.words = words;
  run.textWidth = Math.ceil(Math.max(8, measure(words.map((word) => word.text).join("")))) + 3;
  run.width = run.textWidth + run.badges.length * BADGE + run.isCutOff * CROSS;
  run.badges.forEach((badge, index) => (badge.offset = run.textWidth + (index + 0.5) * BADGE));
}

function placeSteps(runs, steps) {
  const ending = Array.from({ length: steps }, () => []);
  for (const run of runs) ending[run.last].push(run);
  const xs = [0];
  ending.forEach((here, step) => {
    const needs = here.map((run) => xs[run.first] + run.width + GAP);
    xs.push(Math.max(xs[step] + NARROWEST_STEP, ...needs));
  });
  return xs;
}
