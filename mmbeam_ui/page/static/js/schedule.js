// A schedule's text box, its presets and its plot. The engine's own parser checks each keystroke.

import { $, $$, fill, svg } from "./dom.js";
import { count } from "./format.js";
import { ask, setup } from "./server.js";

const [PLOT_WIDTH, PLOT_HEIGHT, FEWEST_STEPS, MOST_BARS] = [112, 34, 8, 28];
const AUTOMATIC = `A beam for each choice, up to ${setup.choiceWidth}.`;

export class ScheduleBox {
  #chosen = null; // what the user last typed or picked
  #setAside = null; // the schedule that made way for the automatic one; null while there is none

  constructor(element) {
    this.element = element;
    this.input = $("input", element);
    const choose = ({ target }) => (this.value = this.#chosen = target.value);
    this.input.oninput = choose;
    for (const preset of $$("button", element)) preset.onclick = choose;
    this.#check();
  }

  /** Null leaves the schedule to the engine. */
  get value() {
    return this.#setAside !== null && !this.input.value.trim() ? null : this.input.value;
  }

  set value(text) {
    if (this.input.value !== text) this.input.value = text;
    this.#check();
  }

  /** With choices an empty box is automatic, and a schedule that the user did not set makes way. */
  offerAutomatic(isOffered) {
    if (isOffered === (this.#setAside !== null)) return;
    const [text, before] = [this.input.value, this.#setAside];
    this.#setAside = isOffered ? text : null;
    this.input.placeholder = isOffered ? "Automatic" : "";
    if (isOffered) this.value = text === this.#chosen ? text : "";
    else this.value = text.trim() ? text : before;
  }

  async #check() {
    const typed = this.value;
    for (const preset of $$("button", this.element)) preset.ariaPressed = preset.value === typed;
    const { widths, message } =
      typed === null ? {} : await ask("schedule", typed).catch((error) => error);
    if (typed !== this.value) return;
    const note = message ?? (widths ? inWords(widths) : AUTOMATIC);
    this.input.ariaInvalid = Boolean(message);
    fill($(".plot", this.element), widths && plot(widths));
    fill($(".help", this.element), note).classList.toggle("problem", Boolean(message));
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
  const widest = widths.reduce((a, b) => Math.max(a, b));
  const peak = widths.indexOf(widest) + 1;
  const between = peak > 1 && widest > widths.at(-1) ? `${widest} at step ${peak}, ` : "";
  return `${first} at step 1, ${between}and ${widths.at(-1)} from step ${from} on.`;
}
