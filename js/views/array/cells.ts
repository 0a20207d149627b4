// The elements that the browser has, and fetching those that something asks for and lacks.

import { useMemo, useState } from "preact/hooks";
import { elementText, type Format, type Notation, readBits } from "../../formats/text";
import { fromBase64 } from "../../formats/words";
import { Changed, type DataSource } from "../../protocol";
import type { FreshArray, Index, WindowData } from "./data";
import { box, forwards, part, positionOn, rangeOf, rank, type Slice } from "./slice";

const TILE = { rows: 48, columns: 24 };
const MAX_WINDOWS = 64;

export interface Cell {
  text(notation: Notation): string;
  /** Of each part; absent where elements travel as text. */
  bits?: bigint[];
  masked: boolean;
  unstored: boolean;
}

class Window {
  private readonly bytes: Uint8Array;
  private readonly masked: Uint8Array;
  private readonly unstored: Uint8Array;
  private readonly cells = new Map<number, Cell>();

  constructor(
    private readonly data: WindowData,
    private readonly format: Format | null,
    readonly epoch: number,
  ) {
    this.bytes = fromBase64(data.bytes ?? "");
    this.masked = fromBase64(data.masked ?? "");
    this.unstored = fromBase64(data.unstored ?? "");
  }

  at(index: Index): Cell | undefined {
    let i = 0;
    for (const [axis, range] of this.data.ranges.entries()) {
      const n = rank(range, index[axis] ?? 0);
      if (n === undefined) return undefined;
      i = i * range[1] + n;
    }
    if (!this.cells.has(i)) this.cells.set(i, this.cell(i));
    return this.cells.get(i);
  }

  private cell(i: number): Cell {
    const { format, data } = this;
    const masked = Boolean(this.masked[i]);
    const bits = format && !masked ? readBits(this.bytes, i, format) : undefined;
    const written: Partial<Record<Notation, string>> = {};
    const write = (notation: Notation) => {
      if (masked) return "--";
      if (format && bits) return elementText(bits, format, notation);
      return (data.texts?.[notation] ?? data.texts?.shortest)?.[i] ?? "";
    };
    const text = (notation: Notation) => {
      written[notation] ??= write(notation);
      return written[notation];
    };
    return { text, bits, masked, unstored: Boolean(this.unstored[i]) };
  }
}

export class Cells {
  /** Why cells that are missing will stay so. */
  error?: Error;
  epoch = 0;
  private windows: Window[] = [];
  private fetching = false;

  constructor(
    public source: DataSource,
    private readonly format: Format | null,
    private readonly onChange: () => void,
  ) {}

  add(data: WindowData, epoch: number): void {
    this.windows = [new Window(data, this.format, epoch), ...this.windows.slice(0, MAX_WINDOWS)];
  }

  /** Returns the cell if it is here. If not, its tile is fetched and `onChange` follows. */
  at(index: Index, slice: Slice): Cell | undefined {
    for (const window of this.windows) {
      const cell = window.at(index);
      if (!cell) continue;
      if (window.epoch !== this.epoch) this.fetch(index, slice);
      return cell;
    }
    this.fetch(index, slice);
    return undefined;
  }

  /** One at a time, so that fast scrolling skips the tiles that it has already passed. */
  private async fetch(index: Index, slice: Slice): Promise<void> {
    if (this.fetching || this.error) return;
    this.fetching = true;
    const wide = slice.axes[0] === null ? TILE.rows * TILE.columns : TILE.columns;
    const [rows, columns] = slice.axes.map((axis, side) => {
      const length = side ? wide : TILE.rows;
      const first = Math.floor(positionOn(slice, axis, index) / length) * length;
      return part(rangeOf(slice, axis), first, length);
    });
    const ranges = box({ ...slice, index }, rows, columns).map(forwards);
    const { epoch } = this;
    try {
      this.add(await this.source.request<WindowData>("window", { ranges }), epoch);
    } catch (error) {
      if (error instanceof Changed) return; // the whole view is about to be replaced
      this.error = error as Error;
    }
    this.fetching = false;
    this.onChange();
  }
}

export function useCells({ data, source, epoch }: FreshArray): Cells {
  const [, setVersion] = useState(0);
  const cells = useMemo(() => {
    const made = new Cells(source, data.format, () => setVersion((n) => n + 1));
    for (const window of [data.window, ...(data.more ?? [])]) if (window) made.add(window, epoch);
    return made;
  }, [data]);
  return Object.assign(cells, { epoch, source });
}
