// Draws the part of a laid-out tree that lies in a box. All lines of one kind are one path.

import { svg } from "../dom.js";
import { GAP, LANE } from "./layout.js";
import { isKept, pathTo } from "./tree.js";

const KINDS = ["pruned", "kept", "best"]; // the later on top
const BASELINE = 5; // words stand this far above their line

const finders = new WeakMap(); // for each text or badge drawn, what gives the node at a point

export function draw(scene, box, { words = true, pruned = true, chosen = null, leaf = null } = {}) {
  const runs = scene.runs.filter(
    (run) => crosses(run, box) && (pruned || kindOf(run) !== "pruned"),
  );
  const byKind = KINDS.map((kind) => [kind, runs.filter((run) => kindOf(run) === kind)]);
  const path = (kind, some) => svg(`path.line.${kind}`, { d: some.map(line).join("") });
  const trail = new Set(leaf ? pathTo(leaf).map((node) => scene.runOf.get(node)) : []);
  return [
    scene.withPruned && svg("path.band", { d: band(scene) }),
    path(
      "trail",
      runs.filter((run) => trail.has(run)),
    ),
    byKind.map(([kind, some]) => path(kind, some)),
    path(
      "greedy",
      runs.filter((run) => run.nodes[0]?.greedy),
    ),
    words &&
      svg("path.line.crosses", {
        d: runs
          .filter((run) => run.isCutOff)
          .map(cross)
          .join(""),
      }),
    words &&
      byKind.map(([kind, some]) =>
        svg(
          `g.words.${kind}`,
          some.map((run) => text(run, chosen)),
        ),
      ),
    words && runs.flatMap((run) => run.badges.map((each) => badge(run, each, chosen))),
  ];
}

/** The node of the word or badge that was clicked, if any. `point` is in the scene. */
export const nodeAt = (target, point) =>
  (finders.get(target) ?? finders.get(target.parentNode))?.(point);

function kindOf(run) {
  const node = run.nodes[0] ?? run.endings[0];
  if (node.best === 1) return "best";
  return isKept(node) || node.greedy ? "kept" : "pruned";
}

function crosses(run, { left, right, top, bottom }) {
  if (run.from.end > right || run.x + run.width < left) return false;
  return Math.max(run.y, run.from.y) > top && Math.min(run.y, run.from.y) - LANE < bottom;
}

function line({ x, y, end, from }) {
  const [across, down] = [GAP - 4, y - from.y];
  const fork = down
    ? `H${x - GAP}c${across * 0.6} 0 ${across * 0.4} ${down} ${across} ${down}`
    : "";
  return `M${from.end} ${from.y}${fork}H${end}`;
}

const cross = ({ end, y }) => `M${end + 3} ${y - 3}l6 6m0-6l-6 6`;

function band({ bands, xs }) {
  const steps = bands.findLastIndex(({ low, high }) => high >= low) + 1;
  if (!steps) return "";
  const edge = (y) =>
    bands
      .slice(0, steps)
      .flatMap((each, step) => {
        const isChange = !step || y(each) !== y(bands[step - 1]);
        const before = step
          ? [`${Math.min(xs[step], Math.max(xs[step - 1], xs[step] - GAP))} ${y(bands[step - 1])}`]
          : [`${-GAP} 0`];
        return isChange ? [...before, `${xs[step] - 4} ${y(each)}`] : [];
      })
      .concat(`${xs[steps] - GAP / 2} ${y(bands[steps - 1])}`);
  const upper = edge(({ low }) => (low - 0.9) * LANE);
  const lower = edge(({ high }) => (high + 0.5) * LANE);
  return `M${[...upper, ...lower.reverse()].join("L")}Z`;
}

function text(run, chosen) {
  // An element for each token would take several times as long to lay out.
  const words = run.words.map(({ node, text }) =>
    node === chosen ? svg("tspan.chosen", text) : text,
  );
  const element = svg("text", { x: run.x, y: run.y - BASELINE }, words);
  element.normalize();
  finders.set(element, ({ x }) => {
    const point = Object.assign(element.ownerSVGElement.createSVGPoint(), {
      x,
      y: run.y - 2 * BASELINE,
    });
    let index = element.getCharNumAtPosition(point);
    return run.words.find(({ text }) => (index -= text.length) < 0)?.node;
  });
  return element;
}

function badge(run, { node, text, kind, offset }, chosen) {
  const at = { transform: `translate(${run.x + offset} ${run.y})` };
  const shape = svg("rect", { x: -13, y: -8.5, width: 26, height: 17, rx: 8.5 });
  const name = `g.badge.${kind}${node === chosen ? ".chosen" : ""}`;
  const element = svg(name, at, shape, svg("text", { y: 4 }, String(text)));
  finders.set(element, () => node);
  return element;
}
