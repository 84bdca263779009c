// What the model received, and what the search cost.

import { $, fill, html } from "./dom.js";
import { clock, count, scheduleText } from "./format.js";

export function showReceived({ saved, received }) {
  $("#received").hidden = Boolean(saved.stopped);
  if (saved.stopped) return;
  const { prompt, timing } = saved;
  const seconds = (name) => `${timing[name].toFixed(2)} s`;
  const file = (media, index) =>
    html(
      "figure",
      SEEN[media.modality](media, saved.page.thumbnails[index] ?? []),
      html("figcaption", received[index]),
    );
  const facts = {
    Model: saved.model,
    Backend: `${saved.backend} on ${saved.device}, in ${saved.dtype}`,
    Schedule: scheduleText(saved.widths),
    Time: `${seconds("load")} loading, ${seconds("prepare")} reading the input, ${seconds("search")} searching`,
    Cost:
      saved.rows &&
      `${count(saved.rows, "row")}: the beams fed to the model, summed over the steps`,
    Prompt: prompt && [
      count(prompt.tokens, "token"),
      prompt.media_tokens > 0 &&
        `, of which ${prompt.media_tokens.toLocaleString("en")} stand for media`,
      html("pre", { tabindex: 0 }, prompt.text),
    ],
  };
  const rows = Object.entries(facts).filter(([, value]) => value);
  fill(
    $("#received > div"),
    saved.media.map(file),
    html(
      "dl",
      rows.map(([name, value]) => [html("dt", name), html("dd", value)]),
    ),
  );
}

const SEEN = {
  image({ grid: [columns, rows] }, [picture]) {
    const style = `--columns: ${columns}; --rows: ${rows}`;
    return (
      picture &&
      html(
        "div.tiles",
        { style },
        html("img", { src: picture, alt: `In ${columns} by ${rows} tiles` }),
      )
    );
  },

  video({ frame_times: times }, pictures) {
    const frame = (time, index) =>
      html(
        "li",
        pictures[index] && html("img", { src: pictures[index], alt: "" }),
        `${time.toFixed(2)} s`,
      );
    return html("ol.frames", times.map(frame));
  },

  audio({ segments }) {
    const span = ({ start, end, speech }) => {
      const text = `${clock(start)}–${clock(end)}${speech ? "" : ", no speech"}`;
      return html(
        speech ? "li" : "li.silent",
        { style: `flex-grow: ${end - start}`, title: text },
        text,
      );
    };
    return html("ol.spans", segments.map(span));
  },
};
