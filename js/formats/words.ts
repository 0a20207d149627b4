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

/** A measured size, as Python's "%.3g" writes it. */
export function figure(size: number, digits = 3): string {
  const [leading = "", power = ""] = size.toExponential(digits - 1).split("e");
  if (Number(power) >= -4 && Number(power) < 3) return String(Number(size.toPrecision(digits)));
  return `${Number(leading)}e${power[0]}${power.slice(1).padStart(2, "0")}`;
}
