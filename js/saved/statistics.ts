// The statistics of stored values of up to 24 bits, in exact arithmetic. The twin of
// analysis/inspection/statistics.py and of `stats_texts` in results/inspection/readings.py.

import { unitOf } from "../formats/numbers";
import { FLOAT64, type Format } from "../formats/text";
import { count, scientific } from "../formats/words";
import type { Stats } from "../views/array/data";
import { floatText, twoTo } from "./floats";

const DIGITS = 6;
/** Bits kept of a quotient or a root: too many for the rest to decide its rounding to a double. */
const GUARD = 256;

export function statistics(all: number[], format: Format): Stats {
  const { encoding, kind } = format;
  const finite = all.filter(Number.isFinite);
  const unit = unitOf(format);
  const normal = encoding ? twoTo(unit + encoding.fraction_bits) : 0;
  const counts = {
    nan: all.filter(Number.isNaN),
    inf: all.filter((x) => Math.abs(x) === Infinity),
    zero: finite.filter((x) => !x),
    subnormal: finite.filter((x) => x && Math.abs(x) < normal),
  };
  const stats: Stats = Object.fromEntries(
    Object.entries(counts).flatMap(([name, { length }]) => (length ? [[name, count(length)]] : [])),
  );
  if (!finite.length) return stats;

  const write = (x: number) => {
    if (encoding) return (Object.is(x, -0) ? "-" : "") + floatText(x, encoding);
    return kind === "bool" ? (x ? "True" : "False") : String(x);
  };
  const low = finite.reduce((a, b) => Math.min(a, b));
  const high = finite.reduce((a, b) => Math.max(a, b));
  const [min, max] = [write(low), write(high)];
  if (low === high) return { ...stats, min, max, mean: max, std: "0" };

  const units = finite.map((x) => BigInt(x / twoTo(unit)));
  const n = BigInt(units.length);
  const total = units.reduce((sum, x) => sum + x);
  const spread = n * units.reduce((sum, x) => sum + x * x, 0n) - total * total;
  const mean = Number((total << BigInt(GUARD)) / n) * twoTo(unit - GUARD);
  const std = Number(squareRoot(spread << BigInt(2 * GUARD)) / n) * twoTo(unit - GUARD);
  const digits = 2 + String(BigInt(Math.trunc(Math.abs(mean) / std))).length;
  return {
    ...stats,
    min,
    max,
    mean: about(mean, Math.max(digits, DIGITS)),
    std: about(std, DIGITS),
  };
}

/** Rounded down, by Newton's method from above. */
function squareRoot(n: bigint): bigint {
  let root = 1n << BigInt(2 * n.toString(16).length);
  while (root * root > n) root = (root + n / root) / 2n;
  return root;
}

function about(x: number, digits: number): string {
  const short = scientific(x, digits);
  const isPadded = Number(short) !== x && Math.abs(x) >= 10n ** BigInt(digits - 1);
  return `≈ ${isPadded ? short : floatText(Number(short), FLOAT64.encoding)}`;
}
