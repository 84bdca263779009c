// Runs, stops, opens and continues searches. A failure leaves the last result in place.

import { $ } from "./dom.js";
import { clearError, showError } from "./notice.js";
import { Progress } from "./progress.js";
import { Results } from "./results.js";
import { Search } from "./search.js";
import { openSaved } from "./server.js";

const TOO_SOON = "Stopped before the first token, so nothing was found.";

export class Session {
  #shown = []; // a search, or two that are compared
  #earlier = []; // what was shown before each "continue from here"
  #running = null; // {search, isStopped}

  constructor(media, options) {
    Object.assign(this, { media, options });
    this.results = new Results({
      onContinue: (...place) => this.#continue(...place),
      filesOf: (search) => this.#filesOf(search),
    });
    $("#back").onclick = () => {
      this.#shown = this.#earlier.pop();
      this.#restoreForm(this.#shown[0]);
      this.#settle();
    };
  }

  /** `prepare(run)` fills in the form. Two schedules run in turn, so neither slows the other. */
  async run({ prepare, isContinued = false } = {}) {
    const run = this.#begin();
    const found = [];
    let failure = null;
    try {
      new Progress(this.results).say("Uploading");
      await prepare?.(run);
      const attachments = await this.media.ready();
      const requests = this.options.read();
      for (const [index, options] of requests.entries()) {
        if (run.isStopped) break;
        const [search, progress] = [new Search(), new Progress(this.results)];
        const label = requests.length > 1 && `schedule ${index + 1} of 2`;
        run.search = search;
        const attempt = () =>
          search.run(attachments, options, () => run.isStopped || progress.show(search, label));
        await attempt().catch(async (error) => {
          const untried = search.hasGrown ? [] : attachments;
          const resent = await Promise.all(untried.map((each) => each.resendIfLost()));
          if (!resent.includes(true)) throw error;
          if (!run.isStopped) await attempt();
        });
        if (search.view) found.push(search);
      }
    } catch (error) {
      failure = error;
    }
    if (this.#running !== run) return;
    if (run.isStopped && !found.length) failure = new Error(TOO_SOON);
    if (found.length) {
      this.#earlier = isContinued ? [...this.#earlier, this.#shown] : [];
      this.#shown = found;
    }
    this.#settle(failure);
  }

  stop() {
    const run = this.#running;
    run.isStopped = true;
    if (run.search) run.search.stop();
    else this.#settle(new Error(TOO_SOON));
  }

  async open(file) {
    const run = this.#begin();
    new Progress(this.results).say("Opening");
    const answer = await openSaved(file).catch((error) => error);
    if (this.#running !== run) return;
    if (answer instanceof Error) return this.#settle(answer);
    [this.#shown, this.#earlier] = [[Search.opened(answer)], []];
    this.#settle();
  }

  #begin() {
    if (this.#running) this.#running.isStopped = true;
    this.#running?.search?.abandon();
    clearError();
    this.results.clear();
    this.#setState("running");
    // On a narrow screen the results are below the form.
    const isStacked = $("#results").offsetTop > $("#request").offsetTop;
    (isStacked ? $(".launch") : document.body).scrollIntoView();
    return (this.#running = { search: null, isStopped: false });
  }

  #settle(failure = null) {
    this.#running = null;
    const ending = this.#shown.at(-1)?.view.saved.stopped ? "stopped" : "done";
    this.#setState(failure ? "failed" : this.#shown.length ? ending : "empty");
    $("#back").hidden = !this.#earlier.length;
    if (this.#shown.length) this.results.show(this.#shown);
    else this.results.clear();
    if (failure) showError(failure);
  }

  #setState(state) {
    const isRunning = state === "running";
    if (!isRunning && document.activeElement === $("#stop"))
      $("#run").focus({ preventScroll: true });
    $("#results").dataset.state = state;
    $("#outcome").ariaBusy = isRunning;
    $("#stop").disabled = $("#progress").hidden = !isRunning;
    $("#welcome").hidden = isRunning || this.#shown.length > 0;
  }

  /** An opened search has no files of its own, and takes those in the form that have its names. */
  #filesOf(search) {
    if (search.attachments.length) return search.attachments;
    const found = search.view.files.map((name) =>
      this.media.attachments.find((each) => each.name === name),
    );
    return found.every(Boolean) ? found : null;
  }

  #restoreForm(search, changes = {}) {
    const { options, widths } = search.view.saved;
    this.options.write({ ...options, widths, ...changes });
    this.media.set(this.#filesOf(search) ?? this.media.attachments);
  }

  #continue(search, { start, end }, prefix) {
    const { files, parts, saved } = search.view;
    if (!this.#filesOf(search)) {
      return showError(new Error(`To search again, add ${files.join(" and ")} to the form.`));
    }
    if (start === null && parts.at(-1).segment > 0) {
      return showError(
        new Error("A stopped search does not know its segments' times; let it finish first."),
      );
    }
    const stretch = saved.segments?.length ? { start, end } : {};
    this.run({
      prepare: () => this.#restoreForm(search, { prefix, ...stretch }),
      isContinued: true,
    });
  }
}
