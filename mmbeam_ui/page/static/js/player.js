// Plays one stretch of a recording at a time.

import { showError } from "./notice.js";

const audio = new Audio();
let playing = null; // {button, end}

audio.ontimeupdate = () => audio.currentTime >= playing?.end && silence();
audio.onended = silence;

export function playWith(button, url, start, end) {
  button.ariaPressed = false;
  button.onclick = () => {
    const wasPlaying = playing?.button === button;
    silence();
    if (wasPlaying) return;
    if (audio.src !== url) audio.src = url;
    audio.currentTime = start;
    playing = { button, end };
    button.ariaPressed = true;
    audio.play().catch((error) => {
      if (error.name === "AbortError") return;
      silence();
      showError(new Error("This browser cannot play that format."));
    });
  };
  return button;
}

export function silence() {
  audio.pause();
  if (playing) playing.button.ariaPressed = false;
  playing = null;
}
