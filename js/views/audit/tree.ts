// From the rows of single layers to a tree, in which a layer also stands for those inside it.

import { partsOf } from "../../components/errorchart";
import type { LayerRow } from "./data";

export interface Branch extends LayerRow {
  label: string;
  depth: number;
  children: Branch[];
}

export const OUTSIDE = "outside the layers";
const FIRST_ROWS = 6; // the tree starts with at least these in sight

export function treeOf(rows: LayerRow[], depth = 0, from = 0): Branch[] {
  const groups = new Map<string, LayerRow[]>();
  for (const row of rows) {
    const part = partsOf(row.name)[from] ?? "";
    groups.set(part, [...(groups.get(part) ?? []), row]);
  }
  return [...groups].flatMap(([part, group]): Branch[] => {
    if (!part && from) return []; // the parent's own steps
    const parts = partsOf(group[0]?.name ?? "");
    // A layer that holds only one other shares a line with it.
    let to = from + 1;
    while (to < parts.length && group.every((row) => partsOf(row.name)[to] === parts[to])) to++;
    const label = parts.slice(from, to).join("").replace(/^[./]/, "") || OUTSIDE;
    const name = parts.slice(0, to).join("");
    return [{ ...merged(group), name, label, depth, children: treeOf(group, depth + 1, to) }];
  });
}

function merged(rows: LayerRow[]): LayerRow {
  const most = (key: (row: LayerRow) => number) => rows.reduce((a, b) => (key(b) > key(a) ? b : a));
  const { added, step } = most((row) => row.added ?? Infinity);
  const { limit } = most((row) => -(row.limit?.[0] ?? Infinity));
  return { ...most((row) => row.last), added, step, limit, peak: most((row) => row.peak).peak };
}

export function linesOf(tree: Branch[], unfolded: Set<string>): Branch[] {
  return tree.flatMap((branch) => [
    branch,
    ...(unfolded.has(branch.name) ? linesOf(branch.children, unfolded) : []),
  ]);
}

/** The names of all that holds a layer. */
export function ancestors(name: string): string[] {
  return partsOf(name).map((_, at, parts) => parts.slice(0, at).join(""));
}

export function firstUnfolded(tree: Branch[]): Set<string> {
  const unfolded = new Set<string>();
  for (;;) {
    const lines = linesOf(tree, unfolded);
    const folded = lines.filter((line) => line.children.length && !unfolded.has(line.name));
    if (lines.length >= FIRST_ROWS || !folded.length) return unfolded;
    for (const { name } of folded) unfolded.add(name);
  }
}
