// Numbers in words.

export const fixed = (value, digits) => value.toFixed(digits).replace("-", "−");

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function percent(fraction) {
  if (fraction < 0.001) return "<0.1%";
  const digits = fraction < 0.0995 || (fraction > 0.99 && fraction < 0.9995) ? 1 : 0;
  return `${(fraction * 100).toFixed(digits)}%`;
}

export function clock(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

export const either = (items) =>
  new Intl.ListFormat("en-GB", { type: "disjunction" }).format(items);

/** `[16, 16, 16, 4]` is `16x3,4`. */
export function scheduleText(widths) {
  const runs = [];
  for (const width of widths) {
    if (runs.at(-1)?.width === width) runs.at(-1).length++;
    else runs.push({ width, length: 1 });
  }
  return runs.map(({ width, length }) => (length > 1 ? `${width}x${length}` : width)).join(",");
}
