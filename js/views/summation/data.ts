// What results/summation/result.py sends.

import type { Tone } from "../../components/note";

export interface SummationData {
  kind: "summation";
  tone: Tone;
  exact: boolean;
  headline: string;
  notes: string[];
  /** The first few in words, for a view that cannot get the picture. */
  orders: string[];
  /** Left out if it is too large to save with a notebook. */
  picture: Picture | null;
}

export interface Picture {
  shape: number[];
  /** The flat positions, as stretches that share an order. */
  stretches: [order: number, length: number][];
  /** The term that is a bias. */
  bias: number | null;
  patterns: Pattern[];
  orders: { words: string; root: number }[];
}

/** A subtree, wherever it starts. Pattern 0 is a single term. */
export interface Pattern {
  label: string;
  size: number;
  parts: [pattern: number, offset: number, repeats: number, step: number][];
}

/** A pattern at its first term. */
export interface Subtree {
  pattern: number;
  first: number;
}

export function partsOf(patterns: Pattern[], tree: Subtree): Subtree[] {
  return (patterns[tree.pattern]?.parts ?? []).flatMap(([pattern, offset, repeats, step]) =>
    Array.from({ length: repeats }, (_, k) => ({ pattern, first: tree.first + offset + k * step })),
  );
}

/** In the order in which the tree has them. */
export function termsOf(patterns: Pattern[], tree: Subtree): number[] {
  if (!tree.pattern) return [tree.first];
  return partsOf(patterns, tree).flatMap((part) => termsOf(patterns, part));
}

export function orderAt({ stretches }: Picture, position: number): number {
  let end = 0;
  for (const [order, length] of stretches) {
    end += length;
    if (position < end) return order;
  }
  return 0;
}

export function firstPosition({ stretches }: Picture, order: number): number {
  const before = stretches.slice(
    0,
    stretches.findIndex(([each]) => each === order),
  );
  return before.reduce((sum, [, length]) => sum + length, 0);
}

export function indexOf(shape: number[], position: number): number[] {
  return shape.map(
    (length, axis) =>
      Math.floor(position / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % length,
  );
}
