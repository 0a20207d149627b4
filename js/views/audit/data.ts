// What results/audit/view.py sends.

import type { Verdict } from "../../components/verdict";
import type { WorstRow } from "../../components/worst";
import type { ViewData } from "../../protocol";

export interface Line {
  number: number;
  text: string;
  step: number | null;
  /** Null where the line, or something that it took, is unchecked. */
  digits: number | null;
  held: number;
  isExact: boolean;
  isEstimate?: boolean;
  gradientDigits: number | null;
  isUnchecked: boolean;
}

export interface Listing {
  label: string;
  lines: Line[];
}

export interface Step {
  index: number;
  op: string;
  /** The operator within `op`, where that is a function of several. */
  operator?: string;
  place: string;
  layer: string;
  backward: boolean;
  count: number;
  dtypes: string;
  added: number;
  soFar: number;
  reason: string;
  worst: WorstRow[];
}

/** The steps that a layer runs itself, in one pass. Errors are null where they are not known. */
export interface LayerRow {
  name: string;
  backward: boolean;
  added: number | null;
  soFar: number | null;
  /** The step that adds the most, and the turn of the one that ran last. */
  step: number;
  last: number;
  /** The largest magnitude in any of their results. */
  peak: number;
  /** The fewest powers of two between a step's peak and an end of its dtype's range. */
  limit: [room: number, isTop: boolean, dtype: string] | null;
}

export interface Output {
  path: string;
  verdict: Verdict;
  dtype: string;
  digits: number | null;
  error: string;
}

export interface AuditData extends ViewData {
  verdict: Verdict;
  lines: string[];
  culprit: number | null;
  listings: Listing[];
  steps: Step[];
  stepCount: number;
  /** Format 1 lacks these three. */
  method?: string[];
  layers?: LayerRow[];
  layerCount?: number;
  outputs: Output[];
  outputCount: number;
}
