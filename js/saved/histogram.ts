// A histogram of stored real values. The twin of analysis/inspection/histogram.py and of `bars` in
// results/inspection/readings.py, which have the reasons; tests compare the two.

import { type Encoding, lowestExponent } from "../formats/encoding";
import { type Key, magnitude } from "../formats/numbers";
import type { Format } from "../formats/text";
import type { HistogramData } from "../views/array/data";
import { exponentOf, floatText, rounded, twoTo } from "./floats";

const BINS = 64;

export function histogram(all: Key[], { encoding }: Format, byExponent: boolean): HistogramData {
  const finite = encoding ? all.filter(Number.isFinite) : all.map(BigInt);
  const values = byExponent ? finite.map(magnitude) : finite;
  if (!values.length) return { bars: [] };
  values.sort((a, b) => (a < b ? -1 : Number(a > b)));
  const [low = 0, high = 0] = [values[0], values.at(-1)];
  let starts: Key[];
  if (byExponent) {
    const least = values.find((x) => x > 0);
    starts = [...(low ? [] : [low]), ...(least ? powers(least, high) : [])];
  } else if (encoding) starts = evenEdges(Number(low), Number(high), encoding);
  else starts = wholeEdges(BigInt(low), BigInt(high));

  const write = (x: Key) => (encoding ? floatText(Number(x), encoding) : String(x));
  const texts = starts.map((x) => (!byExponent ? write(x) : x ? `2^${leadingBit(x)}` : "0"));
  const name = byExponent ? "|x|" : "x";
  let counted = 0;
  const bars = starts.map((start, i) => {
    const stop = starts[i + 1];
    const isOneValue =
      stop === undefined
        ? start === high
        : (byExponent && !start) || (typeof start === "bigint" && start + 1n === stop);
    const end = stop === undefined ? `≤ ${write(high)}` : `< ${texts[i + 1]}`;
    const label = isOneValue ? `${name} = ${texts[i]}` : `${texts[i]} ≤ ${name} ${end}`;
    const before = counted;
    while ((values[counted] ?? Infinity) < (stop ?? Infinity)) counted++;
    return { label, count: counted - before };
  });
  return { bars, ends: [texts[0] ?? "", write(high)] };
}

function leadingBit(x: Key): number {
  return typeof x === "bigint" ? x.toString(2).length - 1 : exponentOf(x);
}

function powers(low: Key, high: Key): Key[] {
  const [first, count] = [leadingBit(low), leadingBit(high) - leadingBit(low) + 1];
  const step = Math.ceil(count / (2 * BINS));
  return Array.from({ length: Math.ceil(count / step) }, (_, i) =>
    typeof low === "bigint" ? 1n << BigInt(first + i) : twoTo(first + i * step),
  );
}

function wholeEdges(low: bigint, high: bigint): bigint[] {
  const step = (high - low) / BigInt(BINS) + 1n;
  return Array.from({ length: Number((high - low) / step) + 1 }, (_, i) => low + BigInt(i) * step);
}

function evenEdges(low: number, high: number, encoding: Encoding): number[] {
  const { fraction_bits } = encoding;
  const inner = Array.from({ length: BINS - 1 }, (_, i) => {
    const [along, span] = [(i + 1) / BINS, high - low];
    const edge = Number.isFinite(span) ? low + along * span : low * (1 - along) + high * along;
    if (fraction_bits === 52) return edge;
    return rounded(Math.fround(edge), fraction_bits, lowestExponent(encoding));
  });
  return [...new Set([low, ...inner, high])].sort((a, b) => a - b).slice(0, BINS);
}
