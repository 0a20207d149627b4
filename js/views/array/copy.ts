import { subscript } from "../../formats/words";
import type { FreshArray, Range } from "./data";
import { block, type Slice, spell } from "./slice";

export type CopyTarget = "value" | "index" | "block" | "slice";

/** Returns Python source that gives the selection back, bit for bit. */
export async function pythonFor(
  what: CopyTarget,
  slice: Slice,
  fresh: FreshArray,
): Promise<string> {
  const { data, source } = fresh;
  if (what === "index") {
    return subscript(slice.anchor ? spell(block(slice), slice.axes, data.shape) : slice.index);
  }
  const one = what === "value";
  const ranges = one ? slice.index.map((i): Range => [i, 1, 1]) : block(slice);
  const keep = one
    ? []
    : data.shape.flatMap((_, axis) => (slice.axes.includes(axis) ? [axis] : []));
  return (await source.request<{ code: string }>("copy", { ranges, keep })).code;
}
