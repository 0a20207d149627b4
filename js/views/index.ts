import type { Views } from "../components/view";
import { ArrayView } from "./array";
import { ContainerView } from "./container";
import { MemoryView } from "./memory";

/** The view for each `kind` that a result's `_view()` can name. */
export const VIEWS: Views = {
  array: ArrayView,
  container: ContainerView,
  memory: MemoryView,
};
