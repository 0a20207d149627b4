import type { Views } from "../components/view";

/** The view for each `kind` that a result's `_view()` can name. */
export const VIEWS: Views = {};
