// What the served models take. The engine has the last word; this decides what is offered.

import { $ } from "./dom.js";
import { count, either } from "./format.js";
import { setup } from "./server.js";

const NOUNS = { audio: "recording", image: "image", video: "video" };

/** Of the chosen model, or else of all, those that take one file of each of the `modalities`. */
export function modelsFor(modalities) {
  const chosen = $("#model").value;
  return setup.models.filter((model) => {
    const kinds = modalities.map((each) =>
      each === "video" && !model.limits.video ? "audio" : each,
    );
    const fits = (kind) =>
      kinds.filter((each) => each === kind).length <= (model.limits[kind] ?? 0);
    return (!chosen || model.id === chosen) && kinds.every(fits);
  });
}

export const takes = (modalities) => modelsFor(modalities).length > 0;

export function whatIsTaken() {
  const models = modelsFor([]);
  const phrases = Object.entries(NOUNS).flatMap(([modality, noun]) => {
    const most = Math.max(...models.map((model) => model.limits[modality] ?? 0));
    return most ? [count(most, noun)] : [];
  });
  if (!phrases.length) return "This model takes only text";
  const onlyHearsVideo = takes(["video"]) && !models.some((model) => model.limits.video);
  return `Up to ${either(phrases)}${onlyHearsVideo ? ", or a video's sound" : ""}`;
}
