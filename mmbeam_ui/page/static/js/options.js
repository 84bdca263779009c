// Reads and sets the request's options. What is typed goes as typed, and the engine checks it.

import { $, $$, button, fill, html } from "./dom.js";
import { scheduleText } from "./format.js";
import { modelsFor } from "./models.js";
import { ScheduleBox } from "./schedule.js";

export class Options {
  #widths = new ScheduleBox($("#widths"));
  #otherWidths = new ScheduleBox($("#other-widths"));
  #folded = $$("#options fieldset [name]");
  #place = new Map(); // what "continue from here" wrote, by control

  constructor() {
    $("#options").oninput = () => this.#reflect();
    $("#compare").onchange = () => ($("#second").hidden = !$("#compare").checked);
  }

  /** One set of options for each schedule. An empty or unavailable control means the default. */
  read() {
    const controls = [$("#model"), $("#prompt"), ...this.#folded].filter(isSet);
    const shared = Object.fromEntries(controls.map((control) => [control.name, valueOf(control)]));
    const boxes = $("#compare").checked ? [this.#widths, this.#otherWidths] : [this.#widths];
    return boxes.map((box) => ({ ...shared, widths: box.value }));
  }

  /** Whatever `options` leaves out goes back to its default. */
  write({ widths, ...options }) {
    $("#compare").checked = false;
    $("#second").hidden = true;
    if ($$("#model option").some((served) => served.value === options.model)) {
      $("#model").value = options.model;
    }
    for (const control of [$("#prompt"), ...this.#folded]) setValue(control, options[control.name]);
    this.#reflect();
    this.#widths.value = Array.isArray(widths) ? scheduleText(widths) : widths;
    const place = ["prefix", "start", "end"].map((name) => $(`#option-${name}`));
    this.#place = new Map(place.map((control) => [control, control.value]));
  }

  /** Drops what the page wrote for the files that are gone. What the user typed stays. */
  forgetPlace() {
    for (const [control, written] of this.#place) if (control.value === written) setValue(control);
    this.#place.clear();
  }

  /** Offers what matters to the models that could take files of these `modalities`. */
  refresh(modalities) {
    const able = modelsFor(modalities);
    const models = able.length ? able : modelsFor([]);
    const holds = (...kinds) =>
      !modalities.length || modalities.some((each) => kinds.includes(each));
    const senses = { hears: holds("audio", "video"), sees: holds("image", "video") };
    for (const group of $$("#options fieldset")) {
      const sense = group.dataset.needs;
      const matters = !sense || (senses[sense] && models.some((model) => model[sense]));
      group.hidden = group.disabled = !matters;
    }
    const prompt = $("#prompt");
    const asks = models.some((model) => model.takes_prompt);
    $("label[for=prompt]").textContent = asks ? "Question" : "Context";
    if (!asks) prompt.placeholder = "Optional: earlier text, or names to spell right";
    else prompt.placeholder = modalities.length ? "Optional" : "Ask about a file, or just ask";
    this.#reflect();
  }

  #reflect() {
    this.#widths.offerAutomatic(isSet($("#option-choices")));
    this.#listInForce();
  }

  /** So that an option that is folded away is never forgotten. */
  #listInForce() {
    const chip = (control) => {
      const value = control.type === "checkbox" ? "" : [valueOf(control)].flat().join(", ");
      const clear = () => {
        setValue(control);
        control.dispatchEvent(new Event("input", { bubbles: true }));
      };
      const text = html("span", control.labels[0].textContent, value && [": ", html("bdi", value)]);
      return button([text, "×"], clear, { title: "Back to the default" });
    };
    const model = $("#model").length > 1 ? [$("#model")] : [];
    fill($("#in-force"), [...model, ...this.#folded].filter(isSet).map(chip));
  }
}

function isSet(control) {
  const isFilled = control.type === "checkbox" ? control.checked : control.value.trim() !== "";
  return isFilled && !control.matches(":disabled");
}

function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.dataset.kind !== "list") return control.value;
  const lines = control.value.split("\n").filter((line) => line.trim());
  return lines.map((line) => line.replaceAll("\\n", "\n"));
}

function setValue(control, value) {
  if (control.type === "checkbox") control.checked = Boolean(value);
  else if (Array.isArray(value)) {
    control.value = value.map((line) => String(line).replaceAll("\n", "\\n")).join("\n");
  } else control.value = value instanceof Object ? JSON.stringify(value) : (value ?? "");
}
