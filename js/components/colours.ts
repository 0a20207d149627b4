// Colour scales that colour-blind readers can follow. results/levels.py writes the same levels.

import { interpolateRdBu, interpolateViridis } from "d3-scale-chromatic";

/** A heatmap cell is one byte: 0 to TOP along the scale, or one of the four above it. */
export const TOP = 250;
export const NAN = 251;
export const PLUS_INF = 252;
export const MINUS_INF = 253;
export const EMPTY = 254;

export type Scale = "sequential" | "diverging";

export const SPECIALS = [
  { level: NAN, label: "nan", colour: "#ff2fd2" },
  { level: PLUS_INF, label: "inf", colour: "#ff8c00" },
  { level: MINUS_INF, label: "-inf", colour: "#00e0ff" },
];

export function colourOf(level: number, scale: Scale): string {
  if (level > TOP) return SPECIALS.find((one) => one.level === level)?.colour ?? "transparent";
  return scale === "diverging" ? interpolateRdBu(1 - level / TOP) : interpolateViridis(level / TOP);
}

/** Whether white text reads better than black on a level's colour. */
export function isDark(level: number, scale: Scale): boolean {
  const along = level / TOP;
  return along <= 1 && (scale === "diverging" ? Math.abs(along - 0.5) > 0.3 : along < 0.55);
}
