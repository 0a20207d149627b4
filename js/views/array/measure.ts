// How much room the grid's cells need.

const PADDING = 14;
const LINE = 19;
const MAX_LINES = 6; // a longer text ends in "…", and is whole in the element's panel
const WRAPS = [20, 16, 10, 8, 5, 4, 2, 1];

/** The longest texts seen so far: in all, and on each side of the decimal point. */
export interface Extent {
  length: number;
  before: number;
  after: number;
  /** Some have a positive exponent, and lining up their points would hide their size. */
  large?: boolean;
}

export function pointOf(text: string): number {
  return text.search(/[.e]|$/);
}

/** Only ever grows, so that columns do not jitter while scrolling. */
export function include(extent: Extent, text: string): void {
  const point = pointOf(text);
  extent.length = Math.max(extent.length, text.length);
  extent.large ||= text.includes("e+");
  extent.before = Math.max(extent.before, point);
  extent.after = Math.max(extent.after, text.length - point);
}

export interface Measures {
  width: number;
  height: number;
  lines: number;
  /** Whether decimal points can be lined up. */
  aligned: boolean;
  /** The most characters that a cell shows. */
  capacity: number;
}

export function measure(
  extent: Extent,
  least: number,
  room: number,
  char: number,
  align: boolean,
): Measures {
  const perLine = Math.max(Math.floor((room - PADDING) / char), 4);
  const lined = extent.before + extent.after;
  const aligned = align && !extent.large && lined <= Math.min(perLine, 1.5 * extent.length + 2);
  const chars = Math.min(Math.max(aligned ? lined : extent.length, least), perLine);
  const lines = Math.min(Math.max(Math.ceil(extent.length / chars), 1), MAX_LINES);
  return {
    width: Math.ceil(chars * char + PADDING),
    height: lines * LINE + 1,
    lines,
    aligned,
    capacity: lines * chars,
  };
}

/** A round number of elements for each row of a wrapped axis. */
export function wrapOf(count: number, fitting: number): number {
  return count <= fitting ? count : (WRAPS.find((wrap) => wrap <= fitting) ?? 1);
}

/** The width of a digit in an element's font. */
export function charWidth(element: HTMLElement | null): number {
  const pen = document.createElement("canvas").getContext("2d");
  const font = element && getComputedStyle(element).font;
  if (!pen || !font) return 7.3;
  pen.font = font;
  return pen.measureText("0").width;
}
