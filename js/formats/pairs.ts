// Two close floats, written to one number of places. The twin of `side_by_side` in
// results/comparison/numbers.py, which has the reasons; tests compare the two.

import { SHORTEST_POSITIONAL, signed } from "./digits";

/** The significant digits of a decimal text, none for zero, and the first one's power of ten. */
function parsed(text: string) {
  const [, sign = "", before = "", after = "", exponent = 0] =
    /^(-?)(\d+)\.?(\d*)(?:e(.+))?$/.exec(text) ?? [];
  const digits = (before + after).replace(/^0+/, "");
  const power = Number(exponent) - after.length + digits.length - 1;
  return { sign, digits: digits.replace(/0+$/, ""), power };
}

/** The first `count` digits, rounded to nearest even. A carry makes them one more. */
function leading(digits: string, count: number): string {
  const [kept, rest] = [BigInt(digits.slice(0, count).padEnd(count, "0")), digits.slice(count)];
  return String(rest > "5" || (rest === "5" && kept % 2n) ? kept + 1n : kept);
}

/** From the shortest and the exact texts of two finite values that differ. */
export function sideBySide(short: string[], exact: string[]): string[] {
  const numbers = exact.map(parsed);
  const power = Math.min(...numbers.map((x) => x.power));
  if (short[0] !== short[1] && numbers.some((x) => !x.digits || x.power !== power)) return short;
  const [from, to] = SHORTEST_POSITIONAL;
  for (let count = Math.max(...short.map((text) => parsed(text).digits.length)); ; count++) {
    const texts = numbers.map(({ sign, digits, power: own }) => {
      if (power >= from && power < to) {
        const places = Math.max(count - 1 - power, 1);
        const all = leading(digits, own + 1 + places).padStart(places + 1, "0");
        return `${sign}${all.slice(0, -places)}.${all.slice(-places)}`;
      }
      const all = leading(digits, count);
      const fraction = count > 1 ? `.${all.slice(1, count)}` : "";
      return `${sign}${all[0]}${fraction}e${signed(own + all.length - count, 2)}`;
    });
    if (texts[0] !== texts[1]) return texts;
  }
}
