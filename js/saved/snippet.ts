// Stored values as Python source that reads back to the same bits.

import { type Format, partText } from "../formats/text";
import { count, tuple } from "../formats/words";
import type { ArrayData, Range } from "../views/array/data";
import { product } from "../views/array/slice";
import type { Values } from "./values";

const MAX_ELEMENTS = 10_000;

type Spellings = NonNullable<ArrayData["spellings"]>;

export function snippet(
  values: Values,
  format: Format,
  spellings: Spellings,
  { ranges, keep }: { ranges: Range[]; keep: number[] },
): string {
  const size = product(ranges.map(([, n]) => n));
  if (size > MAX_ELEMENTS) {
    throw new Error(
      `${count(size)} values are too many to copy; select at most ${count(MAX_ELEMENTS)}`,
    );
  }
  const shape = keep.map((axis) => ranges[axis]?.[1] ?? 1);
  const elements = values.within(ranges);
  const parts = elements.map((i) =>
    values.bits(i, format).map((bits) => partText(bits, format, "shortest")),
  );
  let code: string;
  // No literal gives a NaN's sign and payload.
  if (spellings.literal && !parts.some((texts) => texts.includes("nan"))) {
    code = spellings.literal.split("\0").join(nested(parts.map(literal), shape));
  } else {
    const hex = Array.from(values.bytesOf(elements), (byte) => byte.toString(16).padStart(2, "0"));
    code = spellings.bytes.split("\0").join(hex.join(""));
    if (shape.length !== 1) code += `.reshape(${tuple(shape)})`;
  }
  if (!elements.some((i) => values.masked[i])) return code;
  const mask = elements.map((i) => (values.masked[i] ? "True" : "False"));
  return `np.ma.array(${code}, mask=${nested(mask, shape)})`;
}

function literal(parts: string[]): string {
  const texts = parts.map((text) => (text.endsWith("inf") ? `float("${text}")` : text));
  return texts.length > 1 ? `complex(${texts.join(", ")})` : texts.join("");
}

function nested(items: string[], [length, ...rest]: number[]): string {
  if (length === undefined) return items.join("");
  const each = items.length / length;
  const rows = Array.from({ length }, (_, i) =>
    nested(items.slice(i * each, (i + 1) * each), rest),
  );
  return `[${rows.join(rest.length ? ",\n " : ", ")}]`;
}
