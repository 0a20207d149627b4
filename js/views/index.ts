import type { Views } from "../components/view";
import { ArrayView } from "./array";
import { AuditView } from "./audit";
import { ComparisonView } from "./comparison";
import { ContainerView } from "./container";
import { LineageView } from "./lineage";
import { MemoryView } from "./memory";
import { RepairView } from "./repair";
import { RunsView } from "./runs";
import { SummationView } from "./summation";

/** The view for each `kind` that a result's `_view()` can name. */
export const VIEWS: Views = {
  audit: AuditView,
  repair: RepairView,
  runs: RunsView,
  comparison: ComparisonView,
  array: ArrayView,
  container: ContainerView,
  lineage: LineageView,
  memory: MemoryView,
  summation: SummationView,
};
