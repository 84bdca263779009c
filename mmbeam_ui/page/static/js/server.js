// Everything that the page asks of the server. A failure is an Error with a sentence for the user.

import { visitorHeaders } from "./hub.js";

export const setup = JSON.parse(document.getElementById("setup").textContent);

const whoIsVisiting = visitorHeaders(setup.hub);

const UNREACHABLE = "The server cannot be reached; check that it is still running.";
const UNEXPLAINED = "Something went wrong; the server's log has the details.";
const REFUSED = {
  401: "You are no longer logged in; reload the page.",
  503: "The queue is full; try again in a moment.",
  507: "The server has no room for this upload; try again later.",
};

export async function ask(question, body) {
  const answer = await post(`page/${question}`, body);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export async function openSaved(file) {
  checkSize(file, setup.megabytes.saved);
  return ask("open", file);
}

/** Resolves to the file as Gradio names it. */
export function upload(file, onProgress, signal) {
  checkSize(file, setup.megabytes.upload);
  const [request, body] = [new XMLHttpRequest(), new FormData()];
  body.append("files", file);
  request.open("POST", "gradio_api/upload");
  request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
  signal.onabort = () => request.abort();
  request.send(body);
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      if (request.status in REFUSED) return reject(new Error(REFUSED[request.status]));
      if (request.status !== 200) return reject(new Error(`${file.name} could not be uploaded.`));
      const [path] = JSON.parse(request.responseText);
      resolve({ path, meta: { _type: "gradio.FileData" } });
    };
  });
}

/** One call through Gradio's queue. `done` resolves to its last reply. */
export class Call {
  session = crypto.getRandomValues(new Uint32Array(4)).join("");
  started = false;
  #abandon = null;
  #abandoned = false;

  constructor(name, data, { onReply, onQueued } = {}) {
    const body = JSON.stringify({ data, fn_index: setup.calls[name], session_hash: this.session });
    const type = { "Content-Type": "application/json" };
    this.done = whoIsVisiting()
      .then((headers) => post("gradio_api/queue/join", body, { ...headers, ...type }))
      .then(() => this.#follow(onReply, onQueued));
  }

  /** Hangs up, which also ends the work on the server. */
  abandon() {
    this.#abandoned = true;
    this.#abandon?.();
  }

  #follow(onReply, onQueued) {
    const source = new EventSource(`gradio_api/queue/data?session_hash=${this.session}`);
    let reply = "";
    return new Promise((resolve, reject) => {
      this.#abandon = resolve;
      source.onerror = () => reject(new Error(UNREACHABLE));
      source.onmessage = (event) => {
        const { msg, rank, success, output } = JSON.parse(event.data);
        if (this.#abandoned) resolve();
        else if (success === false) reject(new Error(output?.error ?? UNEXPLAINED));
        else if (msg === "process_completed") resolve(JSON.parse(output.data[0]));
        else if (msg === "estimation") onQueued?.(rank);
        else if (msg === "process_generating") {
          reply = this.started ? patched(reply, output.data[0]) : output.data[0];
          this.started = true;
          onReply(JSON.parse(reply));
        }
      };
    }).finally(() => source.close());
  }
}

/** The server checks too, but only after the wait. */
function checkSize({ name, size }, megabytes) {
  if (size > megabytes * 1e6) {
    throw new Error(`${name} is over the limit of ${megabytes.toLocaleString("en")} MB.`);
  }
}

/** After a generator's first reply, Gradio sends edits to the one before. */
function patched(text, edits) {
  return edits.reduce(
    (before, [edit, , value]) => (edit === "append" ? before + value : value),
    text,
  );
}

async function post(path, body, headers) {
  const response = await fetch(path, { method: "POST", body, headers }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.status in REFUSED) throw new Error(REFUSED[response.status]);
  if (!response.ok) throw new Error(UNEXPLAINED);
  return response.json();
}
