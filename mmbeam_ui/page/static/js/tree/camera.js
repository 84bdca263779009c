// Pan and zoom over a scene, by mouse, wheel and touch. A scene's point p is at p * scale + (x, y).

const [MARGIN, DRAG_PIXELS] = [14, 4];
const [ROOMY, CLOSEST] = [1.15, 3]; // scales: the most for a small scene, and the most of all
export const AXIS = 24; // the step numbers take this much of the top

export class Camera {
  x = 0;
  y = 0;
  scale = 1;
  bounds = { left: 0, right: 1, top: 0, bottom: 1 };
  steered = false; // the user has moved it
  #pointers = new Map();

  constructor(element, { onMove, onClick }) {
    Object.assign(this, { element, onMove });
    let press;
    element.onpointerdown = (event) => {
      element.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#locate(event));
      press = this.#pointers.size === 1 ? { target: event.target, ...this.#locate(event) } : null;
    };
    element.onpointermove = (event) => {
      if (!this.#pointers.has(event.pointerId)) return;
      const at = this.#locate(event);
      if (press && distance(press, at) < DRAG_PIXELS) return;
      press = null;
      this.#drag(event.pointerId, at);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      this.#pointers.delete(event.pointerId);
      if (press && event.type === "pointerup") onClick(press.target, this.toScene(press));
      press = null;
    };
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** Makes the element as tall as the scene is when it fits the width, or at the `least` scale. */
  resize(least, shortest, tallest) {
    [this.width, this.height] = [this.element.clientWidth, Infinity];
    const needed =
      (this.bounds.bottom - this.bounds.top) * Math.max(least, this.fitting) + AXIS + MARGIN;
    this.element.style.height = `${Math.min(tallest, Math.max(shortest, Math.ceil(needed) + 2))}px`;
    this.height = this.element.clientHeight;
  }

  /** The scale that shows the whole scene. */
  get fitting() {
    const { left, right, top, bottom } = this.bounds;
    const [across, down] = [this.width - 2 * MARGIN, this.height - AXIS - MARGIN];
    return Math.max(0.001, Math.min(ROOMY, across / (right - left), down / (bottom - top)));
  }

  toScene({ x, y }) {
    return { x: (x - this.x) / this.scale, y: (y - this.y) / this.scale };
  }

  /** The part of the scene in view, and `spare` pixels around it. */
  box(spare = 0) {
    const from = this.toScene({ x: -spare, y: -spare });
    const to = this.toScene({ x: this.width + spare, y: this.height + spare });
    return { left: from.x, top: from.y, right: to.x, bottom: to.y };
  }

  centre({ x, y }, scale = this.scale) {
    this.#move(this.width / 2 - x * scale, (this.height + AXIS) / 2 - y * scale, scale);
  }

  zoom(factor, { x, y } = { x: this.width / 2, y: this.height / 2 }) {
    const scale = Math.min(CLOSEST, Math.max(this.fitting, this.scale * factor));
    const grown = scale / this.scale;
    this.steered = true;
    this.#move(x - (x - this.x) * grown, y - (y - this.y) * grown, scale);
  }

  fit() {
    const { left, right, top, bottom } = this.bounds;
    this.centre({ x: (left + right) / 2, y: (top + bottom) / 2 }, this.fitting);
  }

  pan(right, down) {
    this.steered = true;
    this.#move(this.x + right, this.y + down, this.scale);
  }

  /** The scene cannot be dragged out of view. */
  #move(x, y, scale) {
    const { left, right, top, bottom } = this.bounds;
    const between = (value, a, b) => Math.min(Math.max(a, b), Math.max(Math.min(a, b), value));
    this.x = between(x, MARGIN - left * scale, this.width - MARGIN - right * scale);
    this.y = between(y, AXIS - top * scale, this.height - MARGIN - bottom * scale);
    this.scale = scale;
    this.onMove();
  }

  #drag(id, to) {
    const from = this.#pointers.get(id);
    const other = [...this.#pointers].find(([key]) => key !== id)?.[1];
    this.#pointers.set(id, to);
    if (other) this.zoom(distance(to, other) / (distance(from, other) || 1), other);
    else this.pan(to.x - from.x, to.y - from.y);
  }

  /** Until the tree is clicked, the wheel scrolls the page past it. */
  #wheel(event) {
    const { deltaX, deltaY, ctrlKey, metaKey } = event;
    if (Math.abs(deltaX) > Math.abs(deltaY)) this.pan(-deltaX, 0);
    else if (ctrlKey || metaKey || document.activeElement === this.element) {
      const turn = Math.max(-30, Math.min(30, deltaY));
      this.zoom(Math.exp(-turn / 130), this.#locate(event));
    } else return;
    event.preventDefault();
  }

  #locate({ clientX, clientY }) {
    const { left, top } = this.element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }
}

const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
