// Records from the microphone or the camera.

import { $, html } from "./dom.js";
import { clock } from "./format.js";
import { modelsFor } from "./models.js";

/** Resolves to a file, or to nothing if the user cancels. */
export async function record(source) {
  if (!navigator.mediaDevices) {
    throw new Error(`The browser offers its ${source} only over HTTPS or on localhost.`);
  }
  const filming = source === "camera";
  const stream = await navigator.mediaDevices
    .getUserMedia({ audio: !filming, video: filming })
    .catch(() => {
      throw new Error(`There is no ${source}, or the browser may not use it.`);
    });
  const dialog = $("#recorder");
  const release = () => stream.getTracks().forEach((track) => track.stop());
  if (dialog.open) return release(); // pressed twice while the browser was asking
  const [video, timer] = [$("video", dialog), $("[role=timer]", dialog)];
  const [start, photo, cancel] = ["record", "photo", "cancel"].map((name) =>
    $(`[name=${name}]`, dialog),
  );
  const recorder = new MediaRecorder(stream);
  let ticking;

  function begin() {
    const began = Date.now();
    const tick = () => (timer.textContent = `Recording ${clock((Date.now() - began) / 1000)}`);
    ticking = setInterval(tick, 250);
    tick();
    recorder.start();
    photo.hidden = true;
    Object.assign(start, { textContent: "Finish", onclick: () => recorder.stop() });
  }

  photo.disabled = true; // until the first frame, a photo would be empty
  video.onloadeddata = () => (photo.disabled = false);
  Object.assign(video, { srcObject: stream, hidden: !filming });
  Object.assign(start, { textContent: "Record a video", onclick: begin });
  start.hidden = filming && !modelsFor([]).some((model) => model.limits.video);
  [timer.textContent, photo.hidden] = ["", false];
  if (!filming) begin();
  dialog.showModal();
  return new Promise((resolve) => {
    const keep = (name) => (blob) =>
      resolve(blob && new File([blob], `${name}.${blob.type.split(/[/;]/)[1]}`));
    recorder.ondataavailable = (event) => keep("recording")(event.data);
    photo.onclick = () => snapshot(video).toBlob(keep("photo"), "image/jpeg", 0.92);
    cancel.onclick = dialog.oncancel = () => resolve(null);
  }).finally(() => {
    clearInterval(ticking);
    release();
    dialog.close();
  });
}

function snapshot(video) {
  const canvas = html("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas;
}
