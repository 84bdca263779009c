// What says where the view is: step numbers above the tree, and an overview below it.

import { $, fill, html, svg } from "../dom.js";
import { draw } from "./draw.js";

const TICK_SPACING = 48; // pixels, at least

/** The steps to number, at `scale`. The width is given where it has changed. */
export function ticks({ xs, tree }, scale) {
  const found = [];
  let [free, width] = [-Infinity, null];
  xs.slice(0, -1).forEach((x, step) => {
    if (x * scale < free) return;
    const isNew = tree.widths[step] && tree.widths[step] !== width;
    width = tree.widths[step];
    const text = `${step ? "" : "Step "}${step + 1}${isNew ? ` (${width} wide)` : ""}`;
    free = x * scale + Math.max(TICK_SPACING, text.length * 6);
    found.push({ x, text });
  });
  return found;
}

export function drawAxis(scene, camera) {
  const tick = ({ x, text }) => {
    const left = x * camera.scale + camera.x;
    return left > -100 && left < camera.width && html("span", { style: `left: ${left}px` }, text);
  };
  fill($("#tree .axis"), ticks(scene, camera.scale).map(tick));
}

export class Overview {
  #element = $("#overview");
  #window = html("div.window");

  constructor(camera) {
    this.camera = camera;
    const goTo = (event) => {
      if (!event.buttons) return;
      this.#element.setPointerCapture(event.pointerId);
      const [box, { left, right, top, bottom }] = [
        this.#element.getBoundingClientRect(),
        camera.bounds,
      ];
      camera.steered = true;
      camera.centre({
        x: left + ((event.clientX - box.left) / box.width) * (right - left),
        y: top + ((event.clientY - box.top) / box.height) * (bottom - top),
      });
    };
    this.#element.onpointerdown = this.#element.onpointermove = goTo;
  }

  show(scene) {
    const { left, right, top, bottom } = scene.bounds;
    const frame = {
      viewBox: `${left} ${top} ${right - left} ${bottom - top}`,
      preserveAspectRatio: "none",
    };
    const lines = draw(scene, scene.bounds, { words: false, pruned: false });
    fill(this.#element, svg("svg.tree", frame, lines), this.#window);
  }

  follow() {
    const [all, seen] = [this.camera.bounds, this.camera.box()];
    const [width, height] = [all.right - all.left, all.bottom - all.top];
    const insets = [
      (seen.top - all.top) / height,
      (all.right - seen.right) / width,
      (all.bottom - seen.bottom) / height,
      (seen.left - all.left) / width,
    ];
    this.#window.style.inset = insets.map((inset) => `${Math.max(0, inset) * 100}%`).join(" ");
  }
}
