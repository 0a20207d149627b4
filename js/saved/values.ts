// A whole array as a page stores it. results/saving.py writes it.

import { type Key, keys } from "../formats/numbers";
import { type Format, type Notation, readBits } from "../formats/text";
import { fromBase64, toBase64 } from "../formats/words";
import type { Index, Range, WindowData } from "../views/array/data";
import { nth, product, rank } from "../views/array/slice";

export interface Stored {
  count: number;
  /** Of a dense array, with 1 along an axis that only repeats its values. */
  shape?: number[];
  /** Of a sparse array's entries, in row-major order, as little-endian int64. */
  coords?: string;
  bytes?: string;
  texts?: Partial<Record<Notation, string[]>>;
  inFull?: Record<string, string>;
  masked?: string;
}

/** Stands for an element that a sparse array does not store. */
export const UNSTORED = -1;

/** Calls `visit` with each position's rank in every range, in row-major order. */
export function eachPlace(counts: number[], visit: (ranks: number[]) => void): void {
  const ranks = counts.map(() => 0);
  for (let axis = 0; axis >= 0; ) {
    visit(ranks);
    for (axis = counts.length - 1; axis >= 0; axis--) {
      ranks[axis] = ((ranks[axis] ?? 0) + 1) % (counts[axis] ?? 1);
      if (ranks[axis]) break;
    }
  }
}

export function indexIn(ranges: Range[], ranks: number[]): Index {
  return ranges.map((range, axis) => nth(range, ranks[axis] ?? 0));
}

/** Elements go by their number: their place in what is stored. */
export class Values {
  readonly bytes: Uint8Array;
  readonly masked: Uint8Array;
  /** The i-th real number; a complex element has two. */
  readonly key: (i: number) => Key;
  private readonly coords: DataView;
  private readonly strides: number[];

  constructor(
    readonly stored: Stored,
    readonly shape: number[],
    readonly format: Format | null,
  ) {
    this.bytes = fromBase64(stored.bytes ?? "");
    this.masked = fromBase64(stored.masked ?? "");
    this.coords = new DataView(fromBase64(stored.coords ?? "").buffer);
    this.key = format ? keys(this.bytes, format) : () => Number.NaN;
    this.strides = (stored.shape ?? []).map((length, axis, all) =>
      length > 1 ? product(all.slice(axis + 1)) : 0,
    );
  }

  get sparse(): boolean {
    return !this.stored.shape;
  }

  /** A real element. Any byte but 0 is True. */
  real(element: number): Key {
    return this.format?.kind === "bool" ? Number(this.key(element) !== 0) : this.key(element);
  }

  /** The stored real elements, without those that are masked. */
  unmasked(): Key[] {
    const all = Array.from({ length: this.stored.count }, (_, i) => this.real(i));
    return all.filter((_, i) => !this.masked[i]);
  }

  /** The ranges without the repeats of a broadcast. */
  distinct(ranges: Range[]): Range[] {
    return ranges.map((range, axis) => (this.strides[axis] === 0 ? [range[0], 1, 1] : range));
  }

  /** Calls `visit` for each stored element in a box. */
  each(ranges: Range[], visit: (ranks: number[], element: number) => void): void {
    if (this.sparse) {
      for (let i = 0; i < this.stored.count; i++) {
        const ranks = this.indexOf(i).map((at, axis) => rank(ranges[axis] ?? [0, 0, 1], at) ?? -1);
        if (!ranks.includes(-1)) visit(ranks, i);
      }
      return;
    }
    const first = this.find(ranges.map(([start]) => start));
    const steps = ranges.map(([, , step], axis) => step * (this.strides[axis] ?? 0));
    eachPlace(
      ranges.map(([, count]) => count),
      (ranks) => {
        let i = first;
        for (let axis = 0; axis < steps.length; axis++)
          i += (ranks[axis] ?? 0) * (steps[axis] ?? 0);
        visit(ranks, i);
      },
    );
  }

  find(index: Index): number {
    if (!this.sparse) return index.reduce((i, at, axis) => i + at * (this.strides[axis] ?? 0), 0);
    let [low, high] = [0, this.stored.count];
    while (low < high) {
      const middle = (low + high) >>> 1;
      const order = compareIndices(this.indexOf(middle), index);
      if (!order) return middle;
      if (order < 0) low = middle + 1;
      else high = middle;
    }
    return UNSTORED;
  }

  /** The first index that shows an element. */
  indexOf(element: number): Index {
    const { shape } = this;
    return shape.map((length, axis) => {
      const stride = this.strides[axis];
      if (stride !== undefined) return stride && Math.floor(element / stride) % length;
      return Number(this.coords.getBigInt64(8 * (element * shape.length + axis), true));
    });
  }

  /** The bit pattern of each part. */
  bits(element: number, format: Format): bigint[] {
    return element === UNSTORED
      ? Array(format.parts).fill(0n)
      : readBits(this.bytes, element, format);
  }

  /** The elements of a box, in row-major order. */
  within(ranges: Range[]): number[] {
    const elements: number[] = [];
    eachPlace(
      ranges.map(([, count]) => count),
      (ranks) => elements.push(this.find(indexIn(ranges, ranks))),
    );
    return elements;
  }

  bytesOf(elements: number[]): Uint8Array {
    const size = this.format ? this.format.size * this.format.parts : 0;
    const bytes = new Uint8Array(elements.length * size);
    for (const [n, i] of elements.entries()) {
      if (i !== UNSTORED) bytes.set(this.bytes.subarray(i * size, (i + 1) * size), n * size);
    }
    return bytes;
  }

  window(ranges: Range[]): WindowData {
    const elements = this.within(ranges);
    const flags = (flag: (i: number) => unknown) =>
      toBase64(Uint8Array.from(elements, (i) => Number(flag(i) ?? 0)));
    const texts = Object.entries(this.stored.texts ?? {}).map(([notation, all]) => [
      notation,
      elements.map((i) => all[i] ?? ""),
    ]);
    return {
      ranges,
      bytes: toBase64(this.bytesOf(elements)),
      texts: Object.fromEntries(texts),
      masked: flags((i) => this.masked[i]),
      unstored: flags((i) => i === UNSTORED),
    };
  }
}

export function compareIndices(a: Index, b: Index): number {
  const axis = a.findIndex((at, axis) => at !== b[axis]);
  return axis < 0 ? 0 : (a[axis] ?? 0) - (b[axis] ?? 0);
}
