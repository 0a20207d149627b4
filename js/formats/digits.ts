// A float's digits. The twin of core/digits.py, which has the reasons; tests compare the two.

import { type Decoded, type Encoding, lowestExponent, power } from "./encoding";

type Span = readonly [number, number];

export const SHORTEST_POSITIONAL: Span = [-4, 16];
const EXACT_POSITIONAL: Span = [-7, 21];

export function shortest({ significand, exponent }: Decoded, encoding: Encoding): string {
  if (!significand) return "0.0";
  const { fraction_bits } = encoding;
  const lowest = exponent === lowestExponent(encoding) && fraction_bits > 0;
  // In quarters of an ulp.
  const value = 4n * significand;
  const low = value - (significand === power(fraction_bits) && !lowest ? 1n : 2n);
  const high = value + 2n;
  const inside = <T extends bigint | number>(x: T, from: T, to: T) =>
    (from < x && x < to) || (significand % 2n === 0n && from <= x && x <= to);
  const survivesParsing = (written: string) => {
    if (fraction_bits >= 52) return true;
    const [from, to] = [Number(low) * 2 ** (exponent - 2), Number(high) * 2 ** (exponent - 2)];
    const single = Math.fround(Math.min(Number(written), 3.4028234e38));
    return inside(Number(written), from, to) && (fraction_bits >= 23 || inside(single, from, to));
  };

  let place = Math.ceil((significand.toString(2).length + exponent) * Math.log10(2));
  for (; ; place--) {
    // A quarter ulp and 10 ** place, both as whole multiples of one small unit.
    const quarter = power(Math.max(exponent - 2, 0)) * 10n ** BigInt(Math.max(-place, 0));
    const unit = power(Math.max(2 - exponent, 0)) * 10n ** BigInt(Math.max(place, 0));
    const below = (value * quarter) / unit;
    const beyondHalf = 2n * (value * quarter - below * unit) - unit;
    const upFirst = beyondHalf > 0n || (beyondHalf === 0n && below % 2n === 1n);
    const whole = (upFirst ? [below + 1n, below] : [below, below + 1n]).find(
      (n) =>
        below &&
        inside(n * unit, low * quarter, high * quarter) &&
        survivesParsing(`${n}e${place}`),
    );
    if (whole === undefined) continue;
    const zeros = String(whole).length - String(whole).replace(/0+$/, "").length;
    const padded = place + zeros > 0 && whole * unit !== value * quarter;
    return write(String(whole), place, padded ? [0, 0] : SHORTEST_POSITIONAL);
  }
}

export function exact({ significand, exponent }: Decoded): string {
  if (!significand) return "0.0";
  const place = Math.min(exponent, 0);
  const whole = significand * 5n ** BigInt(-place) * power(Math.max(exponent, 0));
  return write(String(whole), place, EXACT_POSITIONAL);
}

export function hexadecimal({ significand, exponent }: Decoded, encoding: Encoding): string {
  if (!significand) return "0x0.0p+0";
  const places = Math.max(Math.ceil(encoding.fraction_bits / 4), 1);
  const shifted = significand * power(4 * places - encoding.fraction_bits);
  const digits = shifted.toString(16).padStart(places + 1, "0");
  return `0x${digits[0]}.${digits.slice(1)}p${signed(exponent + encoding.fraction_bits, 1)}`;
}

/** 2 ** exponent: in full where that is short, else to three digits. */
export function powerOfTwo(exponent: number): string {
  if (exponent > -8 && exponent < 20) return `= ${2 ** exponent}`;
  const log = exponent * Math.log10(2);
  const [digits, carry] = (10 ** (log - Math.floor(log))).toExponential(2).split("e");
  return `≈ ${digits}e${signed(Math.floor(log) + Number(carry), 2)}`;
}

function write(all: string, place: number, [from, to]: Span): string {
  const leading = place + all.length - 1;
  const digits = all.replace(/0+$/, "");
  if (leading < from || leading >= to) {
    return `${digits[0]}${digits[1] ? "." : ""}${digits.slice(1)}e${signed(leading, 2)}`;
  }
  if (leading < 0) return `0.${"0".repeat(-leading - 1)}${digits}`;
  const before = digits.slice(0, leading + 1).padEnd(leading + 1, "0");
  return `${before}.${digits.slice(leading + 1) || "0"}`;
}

export function signed(n: number, places: number): string {
  return (n < 0 ? "-" : "+") + String(Math.abs(n)).padStart(places, "0");
}
