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
  outputs: Output[];
  outputCount: number;
}
