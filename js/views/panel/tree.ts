// From the kernel's flat rows to the lines on the screen.

import { count, plural } from "../../formats/words";
import type { Facts, Listing, Operand, Pin, Row } from "./data";

export interface Item extends Facts, Pick<Row, "partial" | "mayShare" | "lineage"> {
  key: string;
  /** Its name within its parent. */
  label: string;
  depth: number;
  operand: Operand;
  parent?: Item;
  children: Item[];
  /** How many arrays it is or holds. */
  arrays: number;
  bytes: number;
  /** The arrays that it is connected with by shared bytes, itself included. */
  group?: Item[];
  pin?: Pin;
}

export interface Tree {
  pins: Item[];
  dropped: Pin[];
  variables: Item[];
  byKey: Map<string, Item>;
}

export function keyOf(operand: Operand): string {
  return "pin" in operand
    ? operand.pin
    : JSON.stringify("path" in operand ? operand.path : operand.file);
}

export function variable(path: string[]): Operand {
  return { name: path.join(""), path };
}

export function pinned({ key, path, cell, number }: Pin): Operand {
  return { name: `${path.join("")} pinned after [${cell}] as #${number}`, pin: key };
}

export function treeOf(listing: Listing): Tree {
  const item = (facts: Facts, label: string, operand: Operand, depth = 0): Item => {
    const [arrays, bytes] = [facts.type ? 0 : 1, facts.bytes ?? 0];
    return { ...facts, key: keyOf(operand), label, depth, operand, children: [], arrays, bytes };
  };
  const path: string[] = [];
  const open: { item: Item; counted: Set<unknown> }[] = [];
  const items = listing.rows.map((row) => {
    path.length = open.length = row.depth;
    path.push(row.step);
    const made = item(row, row.step, variable([...path]), row.depth);
    made.parent = open.at(-1)?.item;
    made.parent?.children.push(made);
    // Tied weights count once towards a model's size.
    const identity = row.address ? `${row.device}${row.address}${row.shape}${row.bytes}` : row;
    for (const { item, counted } of row.type || row.isGradient ? [] : open) {
      item.arrays += 1;
      if (!counted.has(identity)) item.bytes += made.bytes;
      counted.add(identity);
    }
    if (row.type) open.push({ item: made, counted: new Set() });
    return made;
  });
  for (const positions of listing.groups) {
    const group = positions.flatMap((at) => items[at] ?? []);
    for (const member of group) member.group = group;
  }
  const pins = listing.pins.map((pin) => ({ ...item(pin, pin.path.join(""), pinned(pin)), pin }));
  const byKey = new Map([...pins, ...items].map((each) => [each.key, each]));
  return { pins, dropped: listing.dropped, variables: items.filter((each) => !each.parent), byKey };
}

const { compare } = new Intl.Collator("en", { numeric: true });
const byText = (text: (item: Item) => string | undefined) => (a: Item, b: Item) =>
  compare(text(a) ?? "\uffff", text(b) ?? "\uffff");

export const ORDERS = {
  defined: () => 0,
  name: byText((item) => item.label),
  size: (a: Item, b: Item) => b.bytes - a.bytes,
  dtype: byText((item) => item.dtype),
  device: byText((item) => item.device),
  library: byText((item) => item.library),
};

export type Order = keyof typeof ORDERS;

export interface Line {
  item: Item;
  /** Undefined unless it has members. */
  unfolded?: boolean;
}

/** `toggled` are the unfolded containers; under a filter, which unfolds all, the folded ones. */
export function linesOf(tree: Tree, filter: string, order: Order, toggled: Set<string>): Line[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (item: Item): boolean => {
    if (item.children.length) return item.children.some(matches);
    const text = searchText(item);
    return words.every((word) => text.includes(word));
  };
  const lines: Line[] = [];
  const add = (items: Item[]) => {
    for (const item of (words.length ? items.filter(matches) : items).toSorted(ORDERS[order])) {
      const unfolded = item.children.length ? toggled.has(item.key) !== !!words.length : undefined;
      lines.push({ item, unfolded });
      if (unfolded) add(item.children);
    }
  };
  add(tree.pins);
  add(tree.variables);
  return lines;
}

function searchText({ operand, library, dtype, shape, device, group, lineage }: Item): string {
  const badges = [group && "shared", lineage?.label, lineage?.lossy && "lossy"];
  const facts = [operand.name, library, dtype, shape, device, ...badges];
  return facts.filter(Boolean).join(" ").toLowerCase();
}

/** As `size_text` in results/wording.py, with a short name for bytes. */
export function sizeText(bytes: number): string {
  if (bytes < 10_000) return `${count(bytes)} B`;
  const near = Number(bytes.toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(near) / 3), 6);
  return `${Number((near / 1000 ** power).toPrecision(3))} ${"kMGTPE"[power - 1]}B`;
}

export function sharingText(item: Item, group: Item[]): string {
  const names = group.slice(0, 7).flatMap((other) => (other === item ? [] : other.operand.name));
  const more = group.length - 1 - names.length;
  if (group.length === 2) return `It shares memory with ${names[0]}.`;
  const rest = more ? ` and ${plural(more, "other")}` : "";
  return `It shares memory, directly or through another, with ${names.join(", ")}${rest}.`;
}
