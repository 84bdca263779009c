// One file of the request. It uploads at once, untouched, and the engine says what it is.

import { button, fill, html } from "./dom.js";
import { percent } from "./format.js";
import { Call, upload } from "./server.js";

export class Attachment {
  modality = null; // until it is known, and for a file that cannot be read
  problem = null;
  searched = false;
  #abort = new AbortController();
  #note = html("span.help");
  #preview = html("div.preview");

  constructor(file, onRemove) {
    this.file = file;
    this.url = URL.createObjectURL(file);
    const remove = () => {
      this.#abort.abort();
      onRemove(this);
    };
    this.element = html(
      "li",
      this.#preview,
      html("div.about", html("bdi", file.name), this.#note),
      button("×", remove, { class: "quiet", "aria-label": `Remove ${file.name}` }),
    );
    this.ready = this.#send().catch((error) => {
      this.problem = error;
      this.note(error.message, true);
    });
  }

  /** As results give it. Gradio drops some characters from a name. */
  get name() {
    return this.uploaded?.path.split("/").at(-1);
  }

  note(text, isProblem = false) {
    this.#note.textContent = text;
    this.#note.classList.toggle("problem", isProblem);
  }

  /** The server drops uploads when they are old, and when it restarts. True if this was resent. */
  async resendIfLost() {
    const succeeds = (promise) => promise.then(() => true).catch(() => false);
    if (!this.modality || (await succeeds(this.#recognise()))) return false;
    const isSent = await succeeds(this.#send());
    this.note(this.modality);
    return isSent;
  }

  #recognise() {
    return new Call("recognise", [this.uploaded]).done;
  }

  async #send() {
    const progress = (fraction) => this.note(`Uploading, ${percent(fraction)}`);
    this.uploaded = await upload(this.file, progress, this.#abort.signal);
    this.modality = (await this.#recognise()).modality;
    this.element.dataset.modality = this.modality;
    // The engine reads formats that the browser cannot show.
    const attributes = { src: this.url, onerror: () => fill(this.#preview) };
    fill(
      this.#preview,
      this.modality === "image"
        ? html("img", { ...attributes, alt: "" })
        : html(this.modality, { ...attributes, controls: "", preload: "metadata" }),
    );
  }
}
