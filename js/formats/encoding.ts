// From raw bits to exact numbers, in BigInt throughout. The twin of core/formats.py.

export interface Encoding {
  signed: boolean;
  exponent_bits: number;
  explicit_one: boolean;
  fraction_bits: number;
  bias: number;
  specials: "ieee" | "ones" | "negative-zero" | "none";
}

/** A finite float is exactly ±significand · 2 ** exponent. */
export interface Decoded {
  negative: boolean;
  significand: bigint;
  exponent: number;
  special?: "nan" | "inf";
}

export function power(exponent: number): bigint {
  return 1n << BigInt(exponent);
}

export function lowestExponent({ fraction_bits, bias }: Encoding): number {
  return (fraction_bits ? 1 : 0) - bias - fraction_bits;
}

/** The bits below the exponent. */
export function storedBits(encoding: Encoding): number {
  return Number(encoding.explicit_one) + encoding.fraction_bits;
}

export function decode(bits: bigint, encoding: Encoding): Decoded {
  const { exponent_bits, fraction_bits, specials } = encoding;
  const stored = storedBits(encoding);
  const allOnes = power(exponent_bits + stored) - 1n;
  const [negative, magnitude] = [bits > allOnes, bits & allOnes];
  const [field, significand] = [Number(magnitude / power(stored)), magnitude % power(stored)];
  const one = power(fraction_bits);
  const special = (special: "nan" | "inf") => ({ negative, significand: 0n, exponent: 0, special });
  if (encoding.explicit_one && field && significand < one) return special("nan");
  if (specials === "ieee" && field === 2 ** exponent_bits - 1) {
    return special(significand % one ? "nan" : "inf");
  }
  if (specials === "ones" && magnitude === allOnes) return special("nan");
  if (specials === "negative-zero" && negative && !magnitude) return special("nan");
  if (!field && fraction_bits) return { negative, significand, exponent: lowestExponent(encoding) };
  return {
    negative,
    significand: significand | one,
    exponent: field - encoding.bias - fraction_bits,
  };
}

/** The next value down or up, with the gap as a power of two; no gap where one is infinite. */
export function neighbour(
  bits: bigint,
  encoding: Encoding,
  direction: 1n | -1n,
): { bits: bigint; gap?: number } | undefined {
  const here = decode(bits, encoding);
  if (here.special === "nan") return undefined;
  // Counted from zero, floats are in the order of their exponent and fraction fields.
  const [one, unit] = [power(encoding.fraction_bits), power(storedBits(encoding))];
  const fields = power(encoding.exponent_bits);
  const rank =
    (((bits / unit) % fields) * one + (bits % one)) * (here.negative ? -1n : 1n) + direction;
  const size = rank < 0n ? -rank : rank;
  if (size >= fields * one || (rank < 0n && !encoding.signed)) return undefined;
  const leading = encoding.explicit_one && size >= one ? one : 0n;
  const next = (rank < 0n ? fields * unit : 0n) + (size / one) * unit + leading + (size % one);
  const there = decode(next, encoding);
  if (there.special === "nan") return undefined;
  if (here.special || there.special) return { bits: next };
  return { bits: next, gap: Math.min(here.exponent, there.exponent) };
}
