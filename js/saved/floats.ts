// Exact arithmetic on floats that a double holds: their exponents, rounding and digits.

import { shortest } from "../formats/digits";
import { type Encoding, lowestExponent } from "../formats/encoding";

const scratch = new DataView(new ArrayBuffer(8));

/** The exponent of a finite value's leading bit. Math.log2 could round up to the next. */
export function exponentOf(x: number): number {
  scratch.setFloat64(0, x);
  const field = (scratch.getUint16(0) >> 4) & 0x7ff;
  return field || !x ? field - 1023 : exponentOf(x * 2 ** 64) - 64;
}

/** By its bits, since no standard makes `2 ** n` exact. */
export function twoTo(exponent: number): number {
  if (exponent < -1022) return twoTo(exponent + 64) / 2 ** 64;
  scratch.setUint32(0, (exponent + 1023) << 20);
  scratch.setUint32(4, 0);
  return scratch.getFloat64(0);
}

/** Rounds a finite value to nearest even, with no upper limit. `lowest` is the finest ulp's. */
export function rounded(x: number, fractionBits: number, lowest: number): number {
  if (fractionBits === 52) return x;
  const ulp = twoTo(Math.max(exponentOf(x) - fractionBits, lowest));
  // The sum has no bits left for a fraction: do not simplify.
  return Math.sign(x) * (Math.abs(x) / ulp + 2 ** 52 - 2 ** 52) * ulp;
}

/** The shortest text of a value of a format. A zero has no sign. */
export function floatText(x: number, encoding: Encoding): string {
  const exponent = Math.max(exponentOf(x) - encoding.fraction_bits, lowestExponent(encoding));
  const significand = BigInt(Math.abs(x) / twoTo(exponent));
  return (x < 0 ? "-" : "") + shortest({ negative: x < 0, significand, exponent }, encoding);
}
