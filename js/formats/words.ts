// Counts and sizes in words. Never for an array's values: those do not pass through a number.

export function count(n: number | string): string {
  return BigInt(n).toLocaleString("en-US");
}

export function plural(n: number | string, one: string, many = `${one}s`): string {
  return `${count(n)} ${Number(n) === 1 ? one : many}`;
}

/** Never rounds a few to 0% or nearly all to 100%. */
export function share(part: number, whole: number): string {
  const percent = (100 * part) / whole;
  if (part > 0 && percent < 0.1) return "<0.1%";
  if (part < whole && percent > 99.9) return ">99.9%";
  return `${Number(percent.toFixed(1))}%`;
}

export function tuple(items: readonly unknown[]): string {
  return `(${items.join(", ")}${items.length === 1 ? "," : ""})`;
}

export function subscript(index: readonly unknown[]): string {
  return `[${index.length ? index.join(", ") : "()"}]`;
}

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const chars = atob(text);
  const bytes = new Uint8Array(chars.length);
  for (let i = 0; i < chars.length; i++) bytes[i] = chars.charCodeAt(i);
  return bytes;
}

export function toBase64(bytes: Uint8Array): string {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

/** As Python's "%e" writes it to some digits, without trailing zeros. */
export function scientific(x: number, digits: number): string {
  const full = x.toExponential(100);
  // `toExponential` takes a tie away from zero, and Python takes it to the even digit.
  const isEvenTie = /^[02468]50*e/.test(full.replace(/[-.]/g, "").slice(digits - 1));
  const written = isEvenTie ? full.replace(/50*e/, "e") : x.toExponential(digits - 1);
  return written.replace(/\.?0*e/, "e").replace(/e[+-](?=\d$)/, "$&0");
}

/** A measured size, as Python's "%.3g" writes it. */
export function figure(size: number, digits = 3): string {
  const written = scientific(size, digits);
  const power = Number(written.split("e")[1]);
  return power >= -4 && power < 3 ? String(Number(written)) : written;
}
