// A comparison's worst elements, from stored values, in exact arithmetic.

import { inUnits, scaled, unitOf } from "../formats/numbers";
import { sideBySide } from "../formats/pairs";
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

export type Sides = [a: Side, b: Side, ...reference: Side[]];

export function worstWithin(box: Box, sides: Sides, measure: Measure) {
  const unit = finestUnit(sides, measure);
  const floor = BigInt(measure.floor[0]) << BigInt(measure.floor[1] - unit);
  // Squares, so that a complex value needs no root. A pair with no finite gap is the worst of all.
  const square = (parts: bigint[]) => parts.reduce((sum, part) => sum + part * part, 0n);
  let worst: { index?: Index; gap: bigint; size: bigint } = { gap: 0n, size: 1n };
  for (const index of positions(box, sides[0].values, sides[1].values)) {
    const [x, y] = pairAt(index, sides, unit) ?? [];
    if (!x || !y) {
      worst = { index, gap: 1n, size: 0n };
      break;
    }
    const gap = square([x[0] - y[0], x[1] - y[1]]);
    const size = [square(x), square(y), floor * floor].reduce((p, q) => (p > q ? p : q));
    if (gap * worst.size > worst.gap * size) worst = { index, gap, size };
  }
  if (!worst.index) return { note: "All the values in this cell are equal." };
  return { element: elementAt(worst.index, sides, measure) };
}

/** A pair that differs. The twin of `worst_row` in results/comparison/view.py. */
export function elementAt(index: Index, sides: Sides, measure: Measure): Element {
  const [a, b] = sides;
  const texts = (notation: Notation) =>
    sides.map(({ values, format }) => {
      const i = values.find(index);
      return values.masked[i] ? "--" : elementText(values.bits(i, format), format, notation);
    });
  const [short, exact] = [texts("shortest"), texts("exact")];
  // The shortest text of 0.1 is the same in two formats, and its value is not.
  const values = a.format.name === b.format.name ? short : exact;
  const element = { index, values, exact, gap: "", steps: "" };
  const unit = finestUnit(sides, measure);
  const [x, y] = pairAt(index, sides, unit) ?? [];
  if (!x || !y || x[1] || y[1]) return element;
  const isWhole = [a, b].some(({ format }) => !format.encoding);
  if (!isWhole && a.format.parts === 1 && b.format.parts === 1) {
    element.values = [...sideBySide(short.slice(0, 2), exact.slice(0, 2)), ...short.slice(2)];
  }
  element.gap = wholeOrFigure(x[0] - y[0], unit, isWhole ? 10n ** 20n : 10n ** 9n);
  if (measure.grid) element.steps = ulps(x[0], y[0], unit, measure.grid);
  return element;
}

function finestUnit([a, b]: Sides, { floor }: Measure): number {
  return Math.min(unitOf(a.format), unitOf(b.format), floor[1]);
}

/** The real and the imaginary part of a and of b, in units; nothing if their gap is not finite. */
function pairAt(index: Index, [a, b]: Sides, unit: number) {
  const read = ({ values, format }: Side) => {
    const i = values.find(index);
    if (values.masked[i]) return ["masked", 0n];
    const [real = 0n, imaginary = 0n] = values.bits(i, format).map((x) => inUnits(x, format, unit));
    return [real, imaginary];
  };
  const [x, y] = [read(a), read(b)];
  // An infinity or a NaN that both have in one part leaves the other part to be compared.
  for (const part of [0, 1]) {
    if (typeof x[part] === "bigint" || String(x[part]) !== String(y[part])) continue;
    x[part] = 0n;
    y[part] = 0n;
  }
  return isFinitePair(x) && isFinitePair(y) ? ([x, y] as const) : undefined;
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
  const shift = fine + precision - 1;
  const whole = size(distance) << BigInt(shift);
  if (whole >= 100 && whole < 1e9) return count(Number(-(-size(distance) << BigInt(shift))));
  return wholeOrFigure(distance, shift, 100n);
}

function size(n: bigint): bigint {
  return n < 0n ? -n : n;
}

/** |n| · 2 ** unit: in full if it is a whole number below `most`, else as Python's "%.3g". */
function wholeOrFigure(n: bigint, unit: number, most: bigint): string {
  const whole = size(n) << BigInt(unit);
  if (whole < most && whole >> BigInt(unit) === size(n)) return String(whole);
  const near = scaled(size(n), unit);
  // A subnormal double may have fewer than three digits, unless it is the very number.
  const finer = BigInt(-1074 - unit);
  const isHeld = near > 1e-320 || (n >> finer) << finer === n;
  return isHeld && Number.isFinite(near) ? figure(near) : "";
}
