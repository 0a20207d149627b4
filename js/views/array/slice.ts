// Which part of the array is on show, and its spelling as a Python subscript.

import type { Axes, Index, Range } from "./data";

export interface Slice {
  /** The positions that each axis is limited to. */
  ranges: Range[];
  axes: Axes;
  /** The cursor. On the axes that are not shown, it is also the plane on show. */
  index: Index;
  /** The opposite corner of a selected block. */
  anchor?: Index;
  /** The axes that were typed as slices. Those not shown belong to the selection all the same. */
  sliced?: number[];
}

export const SINGLE: Range = [0, 1, 1];

export function whole(shape: number[], axes: Axes): Slice {
  return { ranges: shape.map((length) => [0, length, 1]), axes, index: shape.map(() => 0) };
}

export function product(lengths: number[]): number {
  return lengths.reduce((total, length) => total * length, 1);
}

export function nth([start, , step]: Range, n: number): number {
  return start + n * step;
}

/** The inverse of `nth`; undefined for a position that the range leaves out. */
export function rank([start, count, step]: Range, position: number): number | undefined {
  const n = (position - start) / step + 0;
  return Number.isInteger(n) && n >= 0 && n < count ? n : undefined;
}

export function part(range: Range, first: number, count: number): Range {
  return [nth(range, first), Math.min(count, range[1] - first), range[2]];
}

/** The same positions, in ascending order. */
export function forwards(range: Range): Range {
  const [, count, step] = range;
  return step > 0 ? range : [nth(range, count - 1), count, -step];
}

export function rangeOf(slice: Slice, axis: number | null): Range {
  return (axis === null ? undefined : slice.ranges[axis]) ?? SINGLE;
}

export function positionOn(slice: Slice, axis: number | null, index = slice.index): number {
  return axis === null ? 0 : (rank(rangeOf(slice, axis), index[axis] ?? 0) ?? 0);
}

/** The index at a row and a column of the plane on show. */
export function indexAt(slice: Slice, row: number, column: number): Index {
  const [down, across] = slice.axes;
  return slice.index.map((i, axis) =>
    axis === down || axis === across ? nth(rangeOf(slice, axis), axis === down ? row : column) : i,
  );
}

/** The plane on show, or the given stretches of it, with one position on every other axis. */
export function box(slice: Slice, rows?: Range, columns?: Range): Range[] {
  const [down, across] = slice.axes;
  return slice.ranges.map((range, axis) => {
    if (axis === down) return rows ?? range;
    return axis === across ? (columns ?? range) : [slice.index[axis] ?? 0, 1, 1];
  });
}

/** The selected block, or the whole plane if there is none. */
export function block(slice: Slice): Range[] {
  const [rows, columns] = slice.axes.map((axis) => {
    if (!slice.anchor) return undefined;
    const ends = [positionOn(slice, axis), positionOn(slice, axis, slice.anchor)];
    const [first, last] = [Math.min(...ends), Math.max(...ends)];
    return part(rangeOf(slice, axis), first, last - first + 1);
  });
  return box(slice, rows, columns);
}

/** What is selected, and the axes that this keeps: a block, or else all that was sliced. */
export function selection(slice: Slice): [ranges: Range[], kept: number[]] {
  const isSliced = (axis: number) => !slice.anchor && !!slice.sliced?.includes(axis);
  return [
    block(slice).map((range, axis) => (isSliced(axis) ? rangeOf(slice, axis) : range)),
    slice.ranges.flatMap((_, axis) => (slice.axes.includes(axis) || isSliced(axis) ? [axis] : [])),
  ];
}

/** Moves the cursor, lifting the limit on any axis that would hide it. */
export function goTo(slice: Slice, index: Index, shape: number[]): Slice {
  const ranges = slice.ranges.map(
    (range, axis): Range =>
      rank(range, index[axis] ?? 0) === undefined ? [0, shape[axis] ?? 0, 1] : range,
  );
  const sliced = slice.sliced?.filter((axis) => ranges[axis] === slice.ranges[axis]);
  return { ranges, axes: slice.axes, index, sliced };
}

/** Spells a box, with a slice on the axes that are shown and a number on the others. */
export function spell(ranges: Range[], axes: (number | null)[], shape: number[]): string[] {
  return ranges.map((range, axis) => {
    const [start, count, step] = range;
    if (!axes.includes(axis)) return String(start);
    const length = shape[axis] ?? 0;
    const beyond = nth(range, count);
    const from = start === (step > 0 ? 0 : length - 1) ? "" : start;
    const to = beyond < 0 || beyond >= length ? "" : nth(range, count - 1) + Math.sign(step);
    return `${from}:${to}${step === 1 ? "" : `:${step}`}`;
  });
}

/** Reads `2, :, 10:20:2` or `x[2][1]` as Python would. Numbers alone move the cursor. */
export function parse(text: string, shape: number[], current: Slice, name = ""): Slice {
  let read = shape.map((length): number | Range => [0, length, 1]);
  for (const subscript of subscripts(text, name)) read = narrowed(read, subscript);
  const index = read.map((one) => (typeof one === "number" ? one : one[0]));
  const sliced = read.flatMap((one, axis) => (typeof one === "number" ? [] : [axis]));
  if (!sliced.length) return goTo(current, index, shape);
  const ranges = read.map(
    (one, axis): Range => (typeof one === "number" ? [0, shape[axis] ?? 0, 1] : one),
  );
  const same = current.axes.every((axis) => axis !== null && sliced.includes(axis));
  return {
    ranges,
    index,
    sliced,
    axes: same ? current.axes : [sliced.at(-2) ?? null, sliced.at(-1) ?? null],
  };
}

/** Whatever names the array is passed over, though it have brackets of its own. */
function subscripts(text: string, name: string): string[] {
  const whole = text.trim();
  const rest = name && whole.startsWith(`${name}[`) ? whole.slice(name.length) : whole;
  const chain = /^(?:[\p{L}_].*?)??((?:\s*\[[^[\]'"]*\])+)$/u.exec(rest)?.[1];
  return (
    chain
      ?.trim()
      .slice(1, -1)
      .split(/\]\s*\[/) ?? [rest.replace(/^\((.*)\)$/, "$1")]
  );
}

/** Applies one subscript to the axes that are left. Throws a sentence. */
function narrowed(read: (number | Range)[], subscript: string): (number | Range)[] {
  const parts = subscript.split(",").map((one) => one.trim());
  if (parts.at(-1) === "") parts.pop();
  const left = read.filter((one) => typeof one !== "number").length;
  const dots = parts.indexOf("...");
  const missing = left - parts.length + (dots < 0 ? 0 : 1);
  if (missing < 0) throw new Error(`There are too many indices for ${read.length} axes.`);
  parts.splice(dots < 0 ? parts.length : dots, dots < 0 ? 0 : 1, ...Array(missing).fill(":"));
  return read.map((outer, axis) => {
    if (typeof outer === "number") return outer;
    const inner = parseAxis(parts.shift() ?? ":", outer[1], axis);
    if (typeof inner === "number") return nth(outer, inner);
    return [nth(outer, inner[0]), inner[1], outer[2] * inner[2]];
  });
}

function parseAxis(given: string, length: number, axis: number): number | Range {
  const text = given.replace(/\s*([-+:])\s*/g, "$1").replace(/(\d)_(?=\d)/g, "$1");
  if (/^[-+]?\d+$/.test(text)) {
    const i = Number(text);
    if (i >= -length && i < length) return (i + length) % length;
    throw new Error(`Index ${text} is outside axis ${axis}, whose length is ${length}.`);
  }
  const match = /^(-?\d+)?:(-?\d+)?(?::(-?\d+)?)?$/.exec(text);
  if (!match) {
    const hint = /\s/.test(text) ? " Put a comma between two axes." : "";
    throw new Error(`"${given}" is neither a whole number nor a slice such as 2:10.${hint}`);
  }
  const step = Number(match[3] ?? 1);
  if (!step) throw new Error("A slice's step cannot be zero.");
  const [low, high] = step > 0 ? [0, length] : [-1, length - 1];
  const bound = (given: string | undefined, otherwise: number) => {
    if (given === undefined) return otherwise;
    return Math.max(low, Math.min(high, Number(given) + (Number(given) < 0 ? length : 0)));
  };
  const [start, stop] = [
    bound(match[1], step > 0 ? low : high),
    bound(match[2], step > 0 ? high : low),
  ];
  const count = Math.ceil((stop - start) / step);
  if (count <= 0)
    throw new Error(`${text} selects nothing on axis ${axis}, whose length is ${length}.`);
  return [start, count, step];
}
