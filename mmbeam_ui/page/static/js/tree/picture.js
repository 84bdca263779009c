// The whole tree as an SVG file that needs no style sheet.

import { $$, svg } from "../dom.js";
import { AXIS } from "./camera.js";
import { draw } from "./draw.js";
import { ticks } from "./guides.js";

const PAINT = [
  "fill",
  "stroke",
  "stroke-width",
  "stroke-dasharray",
  "stroke-linejoin",
  "paint-order",
];
const TYPE = ["font-family", "font-size", "font-weight", "text-anchor", "white-space"];

export function picture(scene) {
  const { left, right, top, bottom } = scene.bounds;
  const box = {
    x: left,
    y: top - AXIS,
    width: Math.ceil(right - left),
    height: bottom - top + AXIS,
  };
  const steps = ticks(scene, 1).map(({ x, text }) => svg("text", { x, y: top - 8 }, text));
  const root = svg(
    "svg.picture",
    { viewBox: Object.values(box).join(" "), width: box.width, height: box.height },
    svg("g.tree", svg("rect.paper", box), svg("g.steps", steps), draw(scene, scene.bounds)),
  );
  document.body.append(root);
  const styled = $$("[class], .badge > *", root).map((element) => {
    const style = getComputedStyle(element);
    const names = element.matches("path, rect") ? PAINT : [...PAINT, ...TYPE];
    return [element, names.map((name) => `${name}:${style.getPropertyValue(name)}`).join(";")];
  });
  // Where the file is opened, a wider font may stand in for the page's.
  const lengths = $$(".words text", root).map((text) => [text, text.getComputedTextLength()]);
  root.remove();
  for (const [text, length] of lengths) {
    text.setAttribute("textLength", length.toFixed(1));
    text.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
  for (const [element, style] of styled) element.setAttribute("style", style);
  // XML cannot hold control characters, even escaped.
  return new XMLSerializer()
    .serializeToString(root)
    .replace(/[\0-\x08\x0b-\x1f\ufffe\uffff]/g, "\ufffd");
}
