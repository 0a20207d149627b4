// The worst element in one cell of a comparison's heatmap, from stored values, in exact arithmetic.

import { inUnits, scaled, unitOf } from "../formats/numbers";
import { elementText, type Format, type Notation } from "../formats/text";
import { count, figure } from "../formats/words";
import { Unavailable } from "../protocol";
import type { Index, Range } from "../views/array/data";
import { product } from "../views/array/slice";
import type { ArraysData, Element } from "../views/comparison/data";
import type { Box } from "../views/comparison/where";
import { eachPlace, indexIn, type Values } from "./values";

const MAX_ELEMENTS = 1 << 20;

export interface Side {
  values: Values;
  format: Format;
}

type Measure = NonNullable<ArraysData["measure"]>;

export function worstWithin(box: Box, [a, b, ...more]: [Side, Side, ...Side[]], measure: Measure) {
  const unit = Math.min(unitOf(a.format), unitOf(b.format), measure.floor[1]);
  const floor = BigInt(measure.floor[0]) << BigInt(measure.floor[1] - unit);
  const read = ({ values, format }: Side, index: Index) => {
    const i = values.find(index);
    if (values.masked[i]) return ["masked", 0n];
    const [real = 0n, imaginary = 0n] = values.bits(i, format).map((x) => inUnits(x, format, unit));
    return [real, imaginary];
  };
  // Squares, so that a complex value needs no root. A pair with no finite gap is the worst of all.
  const square = (parts: bigint[]) => parts.reduce((sum, part) => sum + part * part, 0n);
  let worst: { index?: Index; gap: bigint; size: bigint; real?: bigint[] } = { gap: 0n, size: 1n };
  for (const index of positions(box, a.values, b.values)) {
    const [x, y] = [read(a, index), read(b, index)];
    // An infinity or a NaN that both have in one part leaves the other part to be compared.
    for (const part of [0, 1]) {
      if (typeof x[part] === "bigint" || String(x[part]) !== String(y[part])) continue;
      x[part] = 0n;
      y[part] = 0n;
    }
    if (!isFinitePair(x) || !isFinitePair(y)) {
      worst = { index, gap: 1n, size: 0n };
      break;
    }
    const gap = square([x[0] - y[0], x[1] - y[1]]);
    const size = [square(x), square(y), floor * floor].reduce((p, q) => (p > q ? p : q));
    if (gap * worst.size > worst.gap * size) {
      worst = { index, gap, size, real: x[1] || y[1] ? undefined : [x[0], y[0]] };
    }
  }
  const { index, real: [x, y] = [] } = worst;
  if (!index) return { note: "All the values in this cell are equal." };
  const texts = (notation: Notation) =>
    [a, b, ...more].map(({ values, format }) => {
      const i = values.find(index);
      return values.masked[i] ? "--" : elementText(values.bits(i, format), format, notation);
    });
  const element: Element = {
    index,
    // The shortest text of 0.1 is the same in two formats, and its value is not.
    values: texts(a.format.name === b.format.name ? "shortest" : "exact"),
    exact: texts("exact"),
    gap: "",
    steps: "",
  };
  if (x !== undefined && y !== undefined) {
    const isWhole = [a, b].some(({ format }) => !format.encoding);
    element.gap = wholeOrFigure(x - y, unit, isWhole ? 10n ** 20n : 10n ** 9n);
    if (measure.grid) element.steps = ulps(x, y, unit, measure.grid);
  }
  return { element };
}

function isFinitePair(parts: unknown[]): parts is [bigint, bigint] {
  return parts.every((part) => typeof part === "bigint");
}

function positions(box: Box, a: Values, b: Values): Index[] {
  const whole = box.map(([from, to]): Range => [from, to - from, 1]);
  const found: Index[] = [];
  if (a.sparse && b.sparse) {
    for (const side of [a, b]) side.each(whole, (ranks) => found.push(indexIn(whole, ranks)));
    return found;
  }
  const [ofA, ofB] = [a.distinct(whole), b.distinct(whole)];
  const counts = ofA.map(([, n], axis) => Math.max(n, ofB[axis]?.[1] ?? 1));
  if (product(counts) > MAX_ELEMENTS) {
    throw new Unavailable("This cell has too many values to go through without a kernel.");
  }
  eachPlace(counts, (ranks) => found.push(indexIn(whole, ranks)));
  return found;
}

/** The distance in ulps of a format, as FloatFormat.ordinal in core/formats.py counts them. */
function ulps(x: bigint, y: bigint, unit: number, [precision, lowest]: [number, number]): string {
  const exponentOf = (n: bigint) =>
    n ? Math.max(size(n).toString(2).length - 1 + unit, lowest) : lowest;
  const fine = unit - Math.max(exponentOf(x), exponentOf(y));
  const ordinal = (n: bigint) => {
    const exponent = exponentOf(n);
    const binades =
      (BigInt(exponent - lowest) << BigInt(-fine)) + (size(n) << BigInt(unit - exponent - fine));
    return n < 0n ? -binades : binades;
  };
  const distance = ordinal(x) - ordinal(y);
  const near = Math.abs(scaled(distance, fine + precision - 1));
  if (near >= 100 && near < 1e9) return count(Math.ceil(near));
  return wholeOrFigure(distance, fine + precision - 1, 100n);
}

function size(n: bigint): bigint {
  return n < 0n ? -n : n;
}

/** |n| · 2 ** unit: in full if it is a whole number below `most`, else as Python's "%.3g". */
function wholeOrFigure(n: bigint, unit: number, most: bigint): string {
  const whole = size(n) << BigInt(unit);
  if (whole < most && whole >> BigInt(unit) === size(n)) return String(whole);
  const near = scaled(size(n), unit);
  // A subnormal double may have fewer than three digits.
  if (!(near > 1e-320 && Number.isFinite(near))) return "";
  return figure(near);
}
