// What results/inspection/array.py and answers.py send.

import type { Scale } from "../../components/colours";
import type { Fresh } from "../../components/fresh";
import type { Bar } from "../../components/histogram";
import type { BadgeData } from "../../components/tip";
import type { Standing } from "../../components/watch";
import type { Format, Notation } from "../../formats/text";
import type { ViewData } from "../../protocol";
import type { History } from "../lineage";

export type Index = number[];
export type Range = [start: number, count: number, step: number];
/** The axes that run down and across. With no axis down, the one across is wrapped into rows. */
export type Axes = [rows: number | null, columns: number | null];

/** In the order shown, which a saved notebook does not keep: it sorts the keys. */
export const STATS = ["min", "max", "mean", "std", "nan", "inf", "zero", "subnormal"] as const;
export type StatName = (typeof STATS)[number];
export type Stats = Partial<Record<StatName, string>>;

/** A box of elements in row-major order; binary members are in base64. */
export interface WindowData {
  ranges: Range[];
  bytes?: string;
  texts?: Partial<Record<Notation, string[]>>;
  masked?: string;
  unstored?: string;
}

export interface ArrayData extends Standing, ViewData {
  kind: "array";
  name: string | null;
  badges: BadgeData[];
  /** What the badge with its label opens to. */
  lineage: History | null;
  shape: number[];
  axes: Axes;
  strides: number[] | null;
  address: string | null;
  format: Format | null;
  /** The first values. One of many arrays in a page has none, if the page holds all its values. */
  window: WindowData | null;
  /** In a page that lacks the values: those around the extremes. */
  more?: WindowData[];
  /** In a page: Python that makes such an array, with "\0" where the values go. */
  spellings?: { literal: string | null; bytes: string };
  /** In a page that works out the histograms, the extremes, these casts and any missing `stats`. */
  survey?: { casts: string[] };
  /** Why it has no values. */
  empty: string | null;
  stats: Stats | null;
  /** The values that whole-array work reads, and how many it may read unasked. */
  workload: number;
  limit: number;
  /** Reading computes chunks, so the values on show are not read again after each cell. */
  lazy?: boolean;
  /** Its library takes no negative step in a slice, and has `flip` for that. */
  flips?: boolean;
  sparse: boolean;
  castable: boolean;
}

export interface HeatmapData {
  levels: string;
  size: [number, number];
  cell: [number, number];
  scale: Scale;
  /** A cell above this level shows its highest value, and one below it its lowest. */
  typical: number;
  ends: [string, string] | null;
}

export interface HistogramData {
  bars: Bar[];
  ends?: [string, string];
}

/** A string where a JSON number would round it. */
type Count = number | string;

export interface FitData {
  fits: { dtype: string; changed: Count; overflow: Count; flushed: Count }[];
  total: Count;
}

export interface SparsityData {
  size: string;
  stored: number;
  nonzero: number;
  explicit_zeros: number;
  duplicates: number;
  block_shape: number[] | null;
  bandwidth: [number, number] | null;
  entries: { index: Index; text: string }[];
}

export type FreshArray = Fresh<ArrayData>;

/** The `offer` for work that reads this many values, if that is too many to start unasked. */
export function offer(data: ArrayData, label: string, values = data.workload) {
  const read = Math.min(values, data.workload);
  return read > data.limit ? { label, values: read } : undefined;
}
