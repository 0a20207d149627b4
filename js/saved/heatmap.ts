// A heatmap of stored values. The twin of analysis/inspection/overview.py and results/levels.py,
// which have the reasons; tests compare the two.

import { EMPTY, MINUS_INF, NAN, PLUS_INF, TOP } from "../components/colours";
import { along, type Key, log2, magnitude, scaled, unitOf } from "../formats/numbers";
import { elementText, FLOAT64, type Format, partText } from "../formats/text";
import { toBase64 } from "../formats/words";
import type { Axes, HeatmapData, Index, Range } from "../views/array/data";
import { indexIn, type Values } from "./values";

const DIVERGING_SHARE = 0.05;

export interface HeatmapParams {
  ranges: Range[];
  axes: Axes;
  size: [number, number];
  log: boolean;
}

interface Extreme {
  key: Key;
  element: number;
}

interface Scale {
  place(key: Key): number;
  ends: [string, string];
  diverging?: boolean;
}

export function heatmap(values: Values, format: Format, params: HeatmapParams): HeatmapData {
  const { ranges, axes, size, log } = params;
  const lengths = axes.map((axis) => (axis === null ? 1 : (ranges[axis]?.[1] ?? 1)));
  const [tall = 1, wide = 1] = lengths.map((n, side) => Math.ceil(n / (size[side] ?? 1)));
  const [rows = 1, columns = 1] = lengths.map((n, side) => Math.ceil(n / (side ? wide : tall)));
  const [read, write] = reading(values, format, log);

  const cells = new Uint8Array(rows * columns).fill(EMPTY);
  const lows: Extreme[] = new Array(cells.length);
  const highs: Extreme[] = new Array(cells.length);
  const [down, across] = [axes[0] ?? -1, axes[1] ?? -1];
  const distinct = values.distinct(ranges);
  values.each(distinct, (ranks, element) => {
    if (values.masked[element]) return;
    const row = down < 0 ? 0 : Math.floor((ranks[down] ?? 0) / tall);
    const at = row * columns + (across < 0 ? 0 : Math.floor((ranks[across] ?? 0) / wide));
    const key = read(element);
    if (typeof key === "number" && !Number.isFinite(key)) {
      cells[at] = Math.min(cells[at] ?? EMPTY, key > 0 ? PLUS_INF : key < 0 ? MINUS_INF : NAN);
    } else {
      if (!(key >= (lows[at]?.key ?? Number.NaN))) lows[at] = { key, element };
      if (!(key <= (highs[at]?.key ?? Number.NaN))) highs[at] = { key, element };
    }
  });

  // Along the repeats of a broadcast only the first cell was filled.
  const [oneRow, oneColumn] = [down, across].map((axis) => (distinct[axis]?.[1] ?? 1) === 1);
  const first = (at: number) => (oneRow ? 0 : at - (at % columns)) + (oneColumn ? 0 : at % columns);
  const plain = [...cells.keys()].flatMap((at) => {
    const [low, high] = [lows[first(at)], highs[first(at)]];
    cells[at] = cells[first(at)] ?? EMPTY;
    return cells[at] === EMPTY && low && high ? [{ at, low, high }] : [];
  });
  const both = plain.flatMap(({ low, high }) => [low, high]);
  const isFloat = format.kind === "float";
  const scale = both.length
    ? (log && logarithmic(both, write)) || linear(both, write, isFloat)
    : null;
  let typical = 0.5;
  if (scale) {
    const sorted = Float64Array.from(both, ({ key }) => scale.place(key)).sort();
    const median = ((sorted[plain.length - 1] ?? 0) + (sorted[plain.length] ?? 0)) / 2;
    if (!scale.diverging) typical = median;
    for (const { at, low, high } of plain) {
      const [a, b] = [scale.place(low.key), scale.place(high.key)];
      cells[at] = Math.round(TOP * (Math.abs(a - typical) > Math.abs(b - typical) ? a : b));
    }
  }
  return {
    levels: toBase64(cells),
    size: [rows, columns],
    cell: [tall, wide],
    scale: scale?.diverging ? "diverging" : "sequential",
    ends: scale?.ends ?? null,
    typical: TOP * typical,
  };
}

/** Finds the first NaN in a box, or else its highest or its lowest value. */
export function extreme(
  values: Values,
  format: Format,
  { ranges, highest, log }: { ranges: Range[]; highest: boolean; log: boolean },
): { index: Index | null } {
  const [read] = reading(values, format, log);
  let best: { key: Key; index: Index } | undefined;
  values.each(values.distinct(ranges), (ranks, element) => {
    const key = read(element);
    if (values.masked[element] || Number.isNaN(best?.key)) return;
    if (best && (highest ? key <= best.key : key >= best.key)) return;
    best = { key, index: indexIn(ranges, ranks) };
  });
  return { index: best?.index ?? null };
}

type Write = (extreme: Extreme) => string;

/** Returns what is drawn of an element, and how that is written at an end of the scale. */
function reading(values: Values, format: Format, log: boolean): [(i: number) => Key, Write] {
  if (format.parts === 1) {
    const text: Write = ({ element }) =>
      elementText(values.bits(element, format), format, "shortest");
    return log
      ? [(i) => magnitude(values.key(i)), (end) => unsigned(text(end))]
      : [values.key, text];
  }
  const modulus = (i: number) => {
    const parts = [values.key(2 * i), values.key(2 * i + 1)];
    const special = parts.filter((x) => typeof x === "number" && !Number.isFinite(x));
    if (special.length) return special.reduce((sum: number, x) => sum + Math.abs(Number(x)), 0);
    const near = parts.map((x) => (typeof x === "bigint" ? scaled(x, unitOf(format)) : x));
    return Math.min(Math.hypot(...near), Number.MAX_VALUE);
  };
  const bitsOf = (x: Key) => new BigUint64Array(Float64Array.of(Number(x)).buffer)[0] ?? 0n;
  return [modulus, ({ key }) => partText(bitsOf(key), FLOAT64, "shortest")];
}

function unsigned(text: string): string {
  return text.replace(/^-/, "");
}

function span(all: Extreme[]): [Extreme, Extreme] {
  return [
    all.reduce((a, b) => (b.key < a.key ? b : a)),
    all.reduce((a, b) => (b.key > a.key ? b : a)),
  ];
}

function linear(all: Extreme[], write: Write, isFloat: boolean): Scale {
  const [least, most] = span(all);
  const ends: Scale["ends"] = [write(least), write(most)];
  if (least.key === most.key) return { place: () => 0.5, ends };
  const [near, far] = -least.key > most.key ? [most, least] : [least, most];
  const reach = magnitude(far.key);
  const crosses = isFloat && least.key < 0 && most.key > 0;
  if (crosses && along(magnitude(near.key), 0, reach) >= DIVERGING_SHARE) {
    const end = unsigned(write(far));
    return { place: (key) => along(key, -reach, reach), ends: [`-${end}`, end], diverging: true };
  }
  return { place: (key) => along(key, least.key, most.key), ends };
}

function logarithmic(all: Extreme[], write: Write): Scale | undefined {
  const positive = all.filter(({ key }) => key > 0);
  if (!positive.length) return undefined;
  const [least, most] = span(positive);
  if (along(least.key, 0, most.key) > 0.5) return undefined;
  const [from, to] = [log2(least.key), log2(most.key)];
  const place = (key: Key) => (key > 0 ? (log2(key) - from) / (to - from) : 0);
  return { place, ends: [write(least), write(most)] };
}
