/** A style from lengths in pixels: Preact adds no unit to a number. */
export function px(lengths: Record<string, number>): Record<string, string> {
  return Object.fromEntries(Object.entries(lengths).map(([name, n]) => [name, `${n}px`]));
}
