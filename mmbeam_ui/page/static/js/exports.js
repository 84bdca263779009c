// Downloads, and the call that repeats a search.

import { $, $$, html } from "./dom.js";
import { showError } from "./notice.js";
import { ask } from "./server.js";
import { picture } from "./tree/picture.js";

const TYPES = { json: "application/json", csv: "text/csv", svg: "image/svg+xml", vtt: "text/vtt" };
const FOR_EXCEL = "\ufeff"; // or it would not read a CSV as UTF-8

/** `scene()` gives the tree that is on the page, if there is one. */
export function offerExports(search, scene) {
  const { view } = search;
  const write = async (format) => {
    if (format === "json") return JSON.stringify(search.saved);
    if (format === "svg") return picture(scene());
    const { text } = await ask(`export/${format}`, JSON.stringify({ ...view.saved, page: {} }));
    return format === "csv" ? FOR_EXCEL + text : text;
  };
  const name = view.files[0]?.replace(/\.[^.]*$/, "") || "search";
  const { subtitles } = view;
  const offered = { srt: subtitles, vtt: subtitles, txt: !view.saved.stopped, svg: !!scene() };
  for (const button of $$("#exports [value]")) {
    const format = button.value;
    button.hidden = !(offered[format] ?? true);
    button.onclick = () => write(format).then((text) => download(text, name, format), showError);
  }

  const address = JSON.stringify(new URL(".", location).href);
  const code = $("#call pre");
  code.textContent = `from gradio_client import Client, handle_file\n\nclient = Client(${address})\n${view.call}`;
  const copy = Object.assign($("#call button"), {
    textContent: "Copy",
    hidden: !navigator.clipboard,
  });
  copy.onclick = () =>
    navigator.clipboard
      .writeText(code.textContent)
      .then(() => (copy.textContent = "Copied"), showError);
}

function download(text, name, format) {
  const href = URL.createObjectURL(new Blob([text], { type: TYPES[format] ?? "text/plain" }));
  html("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
