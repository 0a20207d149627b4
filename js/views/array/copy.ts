import { subscript } from "../../formats/words";
import type { FreshArray, Range } from "./data";
import { forwards, type Slice, selection, spell } from "./slice";

export type CopyTarget = "value" | "index" | "block" | "slice";

/** Returns Python source that gives the selection back, bit for bit. */
export async function pythonFor(
  what: CopyTarget,
  slice: Slice,
  fresh: FreshArray,
): Promise<string> {
  const { data, source } = fresh;
  const [ranges, keep] =
    what === "value" ? [slice.index.map((i): Range => [i, 1, 1]), []] : selection(slice);
  if (what !== "index") {
    return (await source.request<{ code: string }>("copy", { ranges, keep })).code;
  }
  if (!slice.anchor) return subscript(slice.index);
  const reversed = keep.flatMap((axis, at) => ((ranges[axis]?.[2] ?? 1) < 0 ? [at] : []));
  if (!data.flips || !reversed.length) return subscript(spell(ranges, keep, data.shape));
  return `${subscript(spell(ranges.map(forwards), keep, data.shape))}.flip(${reversed.join(", ")})`;
}
