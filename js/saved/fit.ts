// What a cast would do to stored real values. The twin of analysis/inspection/fit.py; tests compare
// the two.

import type { Key } from "../formats/numbers";
import type { FitData } from "../views/array/data";
import { rounded, twoTo } from "./floats";

/** Which of a value's effects a cast has. */
type Cast = (value: Key) => [changed: boolean, overflow: boolean, flushed: boolean];

function toFloat(fractionBits: number, lowest: number, largest: number, hasInf = true): Cast {
  return (value) => {
    const x = Number(value);
    if (!Number.isFinite(x)) {
      const isLost = !hasInf && !Number.isNaN(x);
      return [isLost, isLost, false];
    }
    const near = rounded(x, fractionBits, lowest);
    const overflow = Math.abs(near) > largest;
    // Unlike equality, order is exact between a bigint and a number.
    return [overflow || near < value || near > value, overflow, x !== 0 && near === 0];
  };
}

function toInteger(from: number, below: number): Cast {
  return (value) => {
    const whole = typeof value === "bigint" ? value : Math.trunc(value);
    const overflow = whole < from || whole >= below;
    return [overflow || whole !== value, overflow, whole === 0 && value !== 0];
  };
}

const signed = (bits: number) => toInteger(-twoTo(bits - 1), twoTo(bits - 1));

const CASTS: Record<string, Cast> = {
  float64: toFloat(52, -1074, Number.MAX_VALUE),
  float32: toFloat(23, -149, twoTo(128) - twoTo(104)),
  bfloat16: toFloat(7, -133, twoTo(128) - twoTo(120)),
  float16: toFloat(10, -24, 65504),
  float8_e5m2: toFloat(2, -16, 57344),
  float8_e4m3fn: toFloat(3, -9, 448, false),
  int64: signed(64),
  int32: signed(32),
  int16: signed(16),
  int8: signed(8),
  uint8: toInteger(0, 256),
};

export function fit(values: Key[], dtypes: string[]): FitData {
  const fits = dtypes.map((dtype) => {
    const counts = { dtype, changed: 0, overflow: 0, flushed: 0 };
    for (const value of values) {
      const [changed, overflow, flushed] = (CASTS[dtype] as Cast)(value);
      counts.changed += Number(changed);
      counts.overflow += Number(overflow);
      counts.flushed += Number(flushed);
    }
    return counts;
  });
  return { fits, total: values.length };
}
