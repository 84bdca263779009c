// The tree on the page. Only what is near the view is drawn, and a gesture slides that drawing
// until it runs out, so the cost of a frame does not depend on the size of the tree.

import { $, fill, svg } from "../dom.js";
import { Camera } from "./camera.js";
import { draw, nodeAt } from "./draw.js";
import { drawAxis, Overview } from "./guides.js";
import { GAP, LANE, layOut, placeOf } from "./layout.js";
import { byImportance, isKept, pathTo } from "./tree.js";

const SPARE = 260; // pixels drawn beyond each edge
const [LEGIBLE, COMFORTABLE] = [0.45, 0.85]; // scales
const [SHORTEST, TALLEST] = [150, 520]; // pixels
const ZOOM = 1.4; // for one press
const SETTLE_MS = 120;
const MOST_RUNS = 30_000; // in view; beyond this, pruned branches are a blur and are left out

export class TreePanel {
  scene = null;
  #element = $("#tree");
  #canvas = $("#tree svg");
  #chosen = {};
  #drawn = null; // where the camera was
  #frame = 0;
  #settling = 0;

  constructor(onChoose) {
    this.onChoose = onChoose;
    this.camera = new Camera(this.#element, {
      onMove: () => (this.#frame ||= requestAnimationFrame(() => this.#slide())),
      onClick: (target, point) => onChoose(this.#nodeAt(target, point)),
    });
    this.overview = new Overview(this.camera);
    this.#element.onkeydown = (event) => this.#press(event);
    $("#pruned").onchange = () => this.show(this.scene.tree, true);
    $("#search-tree [name=in]").onclick = () => this.camera.zoom(ZOOM);
    $("#search-tree [name=out]").onclick = () => this.camera.zoom(1 / ZOOM);
    $("#search-tree [name=fit]").onclick = () => this.camera.fit();
    addEventListener("resize", () => this.scene && this.#frameScene());
  }

  show(tree, afresh = tree !== this.scene?.tree) {
    if (afresh) this.camera.steered = false;
    this.scene = layOut(tree, $("#pruned").checked);
    this.camera.bounds = this.scene.bounds;
    this.overview.show(this.scene);
    this.#frameScene();
  }

  /** Lights the path to `leaf`, and brings `node` into view. */
  choose(node, leaf) {
    this.#chosen = { chosen: node, leaf };
    if (!this.scene) return;
    const [place, box] = [node && placeOf(this.scene, node), this.camera.box(-40)];
    if (
      place &&
      (place.x < box.left || place.x > box.right || place.y < box.top || place.y > box.bottom)
    ) {
      this.camera.centre(place);
    }
    this.#draw();
  }

  /** A growing tree is followed. A whole one opens where greedy and the best beam part. */
  #frameScene() {
    const { camera, scene } = this;
    camera.resize(COMFORTABLE, SHORTEST, TALLEST);
    const fits = camera.fitting >= COMFORTABLE;
    if (camera.steered) camera.pan(0, 0);
    else if (fits) camera.fit();
    else {
      const { tree, bounds } = scene;
      const fork = tree.leaves[0] && pathTo(tree.leaves[0]).find((node) => !node.greedy);
      const parting = (fork && placeOf(scene, fork)?.x) ?? 0;
      const isEarly = parting * COMFORTABLE < camera.width * 0.7; // so the start can stay in view
      const x = !tree.concluded ? bounds.right : isEarly ? bounds.left : parting;
      camera.centre({ x, y: 0 }, COMFORTABLE);
    }
    $("#overview").hidden = fits;
    this.#draw();
  }

  #draw() {
    const { x, y, scale, width, height } = this.camera;
    const box = this.camera.box(SPARE);
    const share = (box.right - box.left) / (this.scene.bounds.right - this.scene.bounds.left);
    const pruned = this.scene.runs.length * Math.min(1, share) < MOST_RUNS || scale >= LEGIBLE;
    const parts = draw(this.scene, box, { words: scale >= LEGIBLE, pruned, ...this.#chosen });
    const transform = `translate(${x + SPARE} ${y + SPARE}) scale(${scale})`;
    fill(this.#canvas, svg(scale < LEGIBLE ? "g.tree.distant" : "g.tree", { transform }, parts));
    Object.assign(this.#canvas.style, {
      width: `${width + 2 * SPARE}px`,
      height: `${height + 2 * SPARE}px`,
      transform: `translate(${-SPARE}px, ${-SPARE}px)`,
    });
    this.#drawn = { x, y, scale };
    this.#guide();
  }

  #slide() {
    this.#frame = 0;
    const [now, then] = [this.camera, this.#drawn];
    if (now.x === then.x && now.y === then.y && now.scale === then.scale) return this.#draw();
    const grown = now.scale / then.scale;
    const [left, top] = [now.x - (then.x + SPARE) * grown, now.y - (then.y + SPARE) * grown];
    const covers = (start, size) => start <= 0 && start + (size + 2 * SPARE) * grown >= size;
    clearTimeout(this.#settling);
    if (!covers(left, now.width) || !covers(top, now.height)) return this.#draw();
    this.#canvas.style.transform = `translate(${left}px, ${top}px) scale(${grown})`;
    this.#settling = setTimeout(() => this.#draw(), SETTLE_MS);
    this.#guide();
  }

  #guide() {
    drawAxis(this.scene, this.camera);
    this.overview.follow();
  }

  #nodeAt(target, { x, y }) {
    const word = nodeAt(target, { x, y });
    if (word) return word;
    const reach = Math.max(LANE / 2, 6 / this.camera.scale);
    const near = this.scene.runs.filter(
      (run) =>
        x > (run.y === run.from.y ? run.from.end : run.x - GAP) &&
        x < run.x + run.width &&
        Math.abs(y - run.y + 4) < reach,
    );
    return near.flatMap((run) => run.nodes.slice(-1)).sort(byImportance)[0] ?? null;
  }

  #press(event) {
    const zoom = { "+": ZOOM, "=": ZOOM, "-": 1 / ZOOM }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (zoom) this.camera.zoom(zoom);
    else if (event.key === "0") this.camera.fit();
    else if (event.key.startsWith("Arrow")) this.onChoose(this.#neighbour(event.key));
    else return;
    event.preventDefault();
  }

  #neighbour(key) {
    const { tree, runOf } = this.scene;
    const node = runOf.has(this.#chosen.chosen) ? this.#chosen.chosen : tree.root;
    if (key === "ArrowRight" || node === tree.root) {
      const next = node.children.filter((child) => runOf.has(child)).sort(byImportance)[0];
      return next ?? this.#chosen.chosen;
    }
    if (key === "ArrowLeft") return node.step ? node.parent : node;
    const column = tree.columns[node.step].filter((each) => runOf.has(each));
    column.sort((a, b) => runOf.get(a).lane - runOf.get(b).lane || isKept(b) - isKept(a));
    return column[column.indexOf(node) + (key === "ArrowDown" ? 1 : -1)] ?? node;
  }
}
