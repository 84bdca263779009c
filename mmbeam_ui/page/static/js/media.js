// The request's files: dropped, pasted, chosen or recorded.

import { Attachment } from "./attachment.js";
import { $, fill } from "./dom.js";
import { takes, whatIsTaken } from "./models.js";
import { showError } from "./notice.js";
import { record } from "./recorder.js";

export class Media {
  attachments = [];
  #adding = false; // the file chooser was opened to add a file
  #taking = null; // ends once the latest files have joined or replaced the others

  /** `onChange(isNew)` is told whether the files replaced others. `onSaved` gets a saved search. */
  constructor({ onChange, onSaved }) {
    Object.assign(this, { onChange, onSaved });
    const input = $("#media input");
    const choose = (adding) => () => {
      this.#adding = adding;
      input.click();
    };
    input.onchange = () => {
      this.take([...input.files], this.#adding);
      [input.value, this.#adding] = ["", false];
    };
    input.oncancel = () => (this.#adding = false);
    control("choose").onclick = choose(false);
    control("add").onclick = choose(true);
    for (const source of ["microphone", "camera"]) {
      control(source).onclick = () =>
        record(source).then((file) => file && this.take([file]), showError);
    }
    this.#listenForFiles();
  }

  get modalities() {
    return this.attachments.map((each) => each.modality).filter(Boolean);
  }

  /** New files join the others, unless those were already searched or no model takes them all. */
  take(files, adding = false) {
    this.#taking = this.#take(files, adding);
  }

  /** Resolves once every file is uploaded, or rejects for the first that could not be. */
  async ready() {
    const [taking, { attachments }] = [this.#taking, this];
    await Promise.all([taking, ...attachments.map((each) => each.ready)]);
    if (taking !== this.#taking || attachments !== this.attachments) return this.ready();
    const problem = this.attachments.find((each) => !each.uploaded)?.problem;
    if (problem) throw problem;
    for (const each of this.attachments) each.searched = true;
    return this.attachments;
  }

  set(attachments, isNew = false) {
    this.attachments = attachments;
    fill(
      $("#media .files"),
      attachments.map((each) => each.element),
    );
    this.onChange(isNew);
  }

  attach(file) {
    return new Attachment(file, (gone) =>
      this.set(this.attachments.filter((each) => each !== gone)),
    );
  }

  /** Offers only what the chosen model takes. */
  refresh() {
    const held = this.modalities;
    const kinds = ["audio", "image", "video"];
    $("#takes").textContent = whatIsTaken();
    $("#media").classList.toggle("holding", this.attachments.length > 0);
    control("choose").disabled = !kinds.some((kind) => takes([kind]));
    control("add").hidden = !held.length || !kinds.some((kind) => takes([...held, kind]));
    control("microphone").hidden = !takes(["audio"]);
    control("camera").hidden = !takes(["image"]);
    const fitting = [];
    for (const each of this.attachments.filter((each) => each.modality)) {
      const fits = takes([...fitting, each.modality]);
      const objection = takes([each.modality])
        ? "Not taken with the files above"
        : `The model takes no ${each.modality}`;
      each.note(fits ? each.modality : objection, !fits);
      if (fits) fitting.push(each.modality);
    }
  }

  async #take(files, adding) {
    if (!files.length) return;
    if (files.length === 1 && (await isSavedSearch(files[0]))) return this.onSaved(files[0]);
    const kept = this.attachments.filter((each) => adding || !(each.searched || each.problem));
    const added = files.map((file) => this.attach(file));
    this.set([...kept, ...added], !kept.length);
    await Promise.all(this.attachments.map((each) => each.ready));
    if (adding || takes(this.modalities)) this.onChange(false);
    else
      this.set(
        this.attachments.filter((each) => !kept.includes(each)),
        true,
      );
  }

  #listenForFiles() {
    const receive = (event, transfer) => {
      $("#media").classList.remove("dragging");
      if (!transfer.files.length) return;
      event.preventDefault();
      this.take([...transfer.files]);
    };
    document.ondrop = (event) => receive(event, event.dataTransfer);
    document.onpaste = (event) => {
      // A word processor copies text together with a picture of it.
      const isTyping = event.target.matches("input, textarea");
      if (!(isTyping && event.clipboardData.getData("text"))) receive(event, event.clipboardData);
    };
    document.ondragover = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $("#media").classList.add("dragging");
    };
    document.ondragleave = () => $("#media").classList.remove("dragging");
  }
}

const control = (name) => $(`#media [name=${name}]`);

async function isSavedSearch(file) {
  if (!/\.json$/i.test(file.name)) return false;
  return /^[\s\0\ufffd]*\{/.test(await file.slice(0, 64).text());
}
