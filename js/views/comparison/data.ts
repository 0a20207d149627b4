// What results/comparison*.py send. Values and differences are finished text.

import type { Bar } from "../../components/histogram";
import type { Verdict } from "../../components/verdict";

interface Judged {
  kind: "comparison";
  verdict: Verdict;
  headline: string;
  evidence: string[];
}

export interface Side {
  name: string;
  text: string;
  error?: string;
  digits?: string;
}

export interface Picture {
  rows: number;
  columns: number;
  levels: string;
  /** The relative differences at the ends of the logarithmic colour scale. */
  scale: [number, number] | null;
  ends: [string, string] | null;
  shape: number[];
  /** Elements of each axis in one cell. Cells are in row-major order. */
  cell: number[];
}

export interface Element {
  index: number[];
  /** a, b, and the reference if there is one. */
  values: string[];
  exact: string[];
  gap: string;
  /** The distance in ulps. Saved outputs fix the key, here and in `ArraysData`. */
  steps: string;
}

export interface ArraysData extends Judged {
  advice: string | null;
  sides: Side[];
  closer: string | null;
  /** Whether the sides' values are at hand. */
  canOpen: boolean;
  /** In a page: the least magnitude that errors are relative to, and the format of the ulps. */
  measure?: {
    floor: [significand: number, exponent: number];
    grid: [precision: number, lowest: number] | null;
  } | null;
  /** The format whose ulps are counted; null for integers. */
  steps: string | null;
  heatmap: Picture | null;
  histogram: Bar[];
  worst: Element[];
  /** In a page that writes `worst` from its values: where those elements are. */
  worstAt?: number[][];
}

export interface Item {
  order: number;
  path: string;
  verdict: Verdict;
  headline: string;
  mismatched: string;
  gap: string;
  gapLog: number;
  digits: string;
  closer: string;
  /** The item of b that it was paired with by its values. */
  partner?: string;
}

export interface ContainersData extends Judged {
  /** The worst first. Fewer than `total` if there are many. */
  items: Item[];
  total: number;
  /** The view of the first item. */
  opened: ArraysData | ContainersData | null;
}
