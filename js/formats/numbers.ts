// Stored bits as numbers. A key is exact, while `scaled`, `log2` and `along` round.

import { decode, lowestExponent } from "./encoding";
import { type Format, readBits } from "./text";

/**
 * A value that a double holds is a number. In a wider format, a finite value is a bigint: a count
 * of the format's smallest ulps.
 */
export type Key = number | bigint;

/** A value over 2 ** `unit`, exactly; NaN and the infinities stay numbers. */
export function inUnits(bits: bigint, { encoding, kind, width }: Format, unit: number): Key {
  if (!encoding) return (kind === "int" ? BigInt.asIntN(width, bits) : bits) << BigInt(-unit);
  const { negative, significand, exponent, special } = decode(bits, encoding);
  if (special) return special === "nan" ? Number.NaN : (negative ? -1 : 1) / 0;
  return (negative ? -significand : significand) << BigInt(exponent - unit);
}

export function unitOf({ encoding }: Format): number {
  return encoding ? lowestExponent(encoding) : 0;
}

/** Returns the reader of the i-th real number: an element, or one part of a complex one. */
export function keys(bytes: Uint8Array, format: Format): (i: number) => Key {
  const { size, littleEndian, encoding, kind } = format;
  const data = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const real: Format = { ...format, parts: 1 };
  const unit = unitOf(format);
  const exact = (i: number) => inUnits(readBits(bytes, i, real)[0] ?? 0n, format, unit);
  if (format.name === "float64") return (i) => data.getFloat64(8 * i, littleEndian);
  if (size > 4) {
    if (encoding) return exact;
    if (kind === "int") return (i) => data.getBigInt64(8 * i, littleEndian);
    return (i) => data.getBigUint64(8 * i, littleEndian);
  }
  if (size === 4) {
    if (encoding) return (i) => data.getFloat32(4 * i, littleEndian);
    if (kind === "int") return (i) => data.getInt32(4 * i, littleEndian);
    return (i) => data.getUint32(4 * i, littleEndian);
  }
  const narrow = (i: number) => {
    const bits = readBits(bytes, i, real)[0] ?? 0n;
    const x = Number(inUnits(bits, format, unit)) * 2 ** unit;
    return x === 0 && bits ? -0 : x; // a bigint has only one zero
  };
  const known: number[] = new Array(256 ** size);
  return (i) => {
    const pattern = size === 1 ? data.getUint8(i) : data.getUint16(2 * i);
    known[pattern] ??= narrow(i);
    return known[pattern];
  };
}

export function magnitude(x: Key): Key {
  return x < 0 ? -x : x;
}

/** A positive key as a double and a power of two, so that no size overflows. */
function split(x: Key): [number, number] {
  if (typeof x === "number") return [x, 0];
  const surplus = Math.max(4 * x.toString(16).length - 64, 0);
  const lead = x >> BigInt(surplus);
  // The last bit stands for all that is cut off, so that the double is the nearest.
  return [Number(lead << BigInt(surplus) === x ? lead : lead | 1n), surplus];
}

export function log2(x: Key): number {
  const [lead, exponent] = split(x);
  return Math.log2(lead) + exponent;
}

/** About x · 2 ** exponent. */
export function scaled(x: Key, exponent: number): number {
  const [lead, own] = split(magnitude(x));
  // In two steps, since the power alone may be out of range where the product is not.
  const half = 2 ** Math.trunc((own + exponent) / 2);
  return lead && (x < 0 ? -lead : lead) * half * half * 2 ** ((own + exponent) % 2);
}

/** How far x lies on the way from `least` to `most`, from 0 to 1. */
export function along(x: Key, least: Key, most: Key): number {
  if (typeof x === "bigint") {
    const [span, exponent] = split(BigInt(most) - BigInt(least));
    return scaled(x - BigInt(least), -exponent) / span;
  }
  const [from, to] = [Number(least), Number(most)];
  return Number.isFinite(to - from)
    ? (x - from) / (to - from)
    : (x / 2 - from / 2) / (to / 2 - from / 2);
}
