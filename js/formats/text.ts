// An element's bytes as text. The twin of core/text.py.

import { exact, hexadecimal, shortest } from "./digits";
import { decode, type Encoding } from "./encoding";

export const NOTATIONS = ["shortest", "exact", "hex", "bits"] as const;
export type Notation = (typeof NOTATIONS)[number];

/** A dtype. For a complex one, `parts` is 2 and the rest describes each part. */
export interface Format {
  name: string;
  kind: "bool" | "int" | "uint" | "float";
  parts: 1 | 2;
  size: number;
  width: number;
  littleEndian: boolean;
  encoding: Encoding | null;
}

export const FLOAT64: Format & { encoding: Encoding } = {
  name: "float64",
  kind: "float",
  parts: 1,
  size: 8,
  width: 64,
  littleEndian: true,
  encoding: {
    signed: true,
    exponent_bits: 11,
    explicit_one: false,
    fraction_bits: 52,
    bias: 1023,
    specials: "ieee",
  },
};

/** The bit pattern of each part of element `i`. */
export function readBits(bytes: Uint8Array, i: number, format: Format): bigint[] {
  return Array.from({ length: format.parts }, (_, part) => {
    const start = (i * format.parts + part) * format.size;
    const own = [...bytes.subarray(start, start + format.size)];
    const first = format.littleEndian ? own.reverse() : own;
    return BigInt.asUintN(
      format.width,
      first.reduce((bits, byte) => (bits << 8n) | BigInt(byte), 0n),
    );
  });
}

export function elementText(parts: bigint[], format: Format, notation: Notation): string {
  const [real = "", imag] = parts.map((bits) => partText(bits, format, notation));
  if (imag === undefined) return real;
  if (notation === "bits") return `${real} ${imag}`;
  return `${real}${imag.startsWith("-") ? "" : "+"}${imag}j`;
}

export function partText(bits: bigint, format: Format, notation: Notation): string {
  const { encoding, kind, width } = format;
  if (notation === "bits") return bits.toString(2).padStart(width, "0");
  if (encoding) {
    const number = decode(bits, encoding);
    if (number.special === "nan") return "nan";
    const sign = number.negative ? "-" : "";
    if (number.special) return `${sign}inf`;
    return sign + { shortest, exact, hex: hexadecimal }[notation](number, encoding);
  }
  if (kind === "bool") return notation === "hex" ? `0x${bits ? 1 : 0}` : bits ? "True" : "False";
  const whole = kind === "int" ? BigInt.asIntN(width, bits) : bits;
  if (notation !== "hex") return String(whole);
  return whole < 0n ? `-0x${(-whole).toString(16)}` : `0x${whole.toString(16)}`;
}
