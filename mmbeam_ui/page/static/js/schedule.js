// A schedule's text box, its presets and its plot. The engine's own parser checks each keystroke.

import { $, $$, fill, svg } from "./dom.js";
import { count } from "./format.js";
import { ask } from "./server.js";

const [PLOT_WIDTH, PLOT_HEIGHT, FEWEST_STEPS, MOST_BARS] = [112, 34, 8, 28];

export class ScheduleBox {
  constructor(element) {
    this.element = element;
    this.input = $("input", element);
    this.input.oninput = () => this.#check();
    for (const preset of $$("button", element)) preset.onclick = () => (this.value = preset.value);
    this.#check();
  }

  get value() {
    return this.input.value;
  }

  set value(text) {
    this.input.value = text;
    this.#check();
  }

  async #check() {
    const typed = this.value;
    for (const preset of $$("button", this.element)) preset.ariaPressed = preset.value === typed;
    const { widths, message } = await ask("schedule", typed).catch((error) => error);
    if (typed !== this.value) return;
    this.input.ariaInvalid = !widths;
    fill($(".plot", this.element), widths && plot(widths));
    fill($(".help", this.element), message ?? inWords(widths)).classList.toggle("problem", !widths);
  }
}

/** Width by step. The last width repeats, which the fainter bars show. */
export function plot(widths) {
  const steps = Math.max(FEWEST_STEPS, Math.ceil(widths.length * 1.25));
  const bars = Math.min(steps, MOST_BARS);
  const [pitch, widest] = [PLOT_WIDTH / bars, widths.reduce((a, b) => Math.max(a, b))];
  const bar = (_, index) => {
    const step = Math.floor((index * steps) / bars);
    const height = Math.max(1.5, (PLOT_HEIGHT * (widths[step] ?? widths.at(-1))) / widest);
    const opacity = step < widths.length ? 1 : 0.35;
    const box = { x: index * pitch, y: PLOT_HEIGHT - height, width: pitch * 0.8, height };
    return svg("rect", { ...box, rx: 1, opacity });
  };
  const size = { width: PLOT_WIDTH, height: PLOT_HEIGHT };
  return svg(
    "svg.bars",
    { ...size, role: "img", "aria-label": "Width by step" },
    Array.from({ length: bars }, bar),
  );
}

function inWords(widths) {
  const from = widths.findLastIndex((width) => width !== widths.at(-1)) + 2;
  const first = count(widths[0], "beam");
  if (from === 1) return `${first} at every step.`;
  return `${first} at step 1, and ${widths.at(-1)} from step ${from} on.`;
}
