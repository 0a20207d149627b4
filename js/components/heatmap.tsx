import "./heatmap.css";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { colourOf, EMPTY, isDark, type Scale, SPECIALS, TOP } from "./colours";
import { useWidth } from "./hooks";
import { px } from "./pixels";

export type Cell = [row: number, column: number];

export interface HeatmapProps {
  label: string;
  rows: number;
  columns: number;
  /** One byte a cell, row by row: see colours.ts. */
  levels: Uint8Array;
  scale: Scale;
  /** The values at the two ends of the colour scale. */
  ends?: [string, string];
  /** The line under the picture, for the cell under the pointer or the keyboard. */
  describe(cell: Cell): string;
  /** That line while there is no such cell. */
  hint?: string;
  /** A cell's text, drawn if every cell's fits. */
  text?(cell: Cell): string | undefined;
  selected?: Cell;
  onPick?(cell: Cell): void;
  /** Called with the two corners of a dragged box, both included. */
  onBox?(first: Cell, last: Cell): void;
  /** Called on + and -, and on the wheel with Ctrl held. */
  onZoom?(direction: 1 | -1, at: Cell): void;
}

const MAX_WIDTH = 760;
const MAX_HEIGHT = 320;
const MIN_SIDE = 96; // of the picture, which stretches a long and thin array to this
const MAX_RINGS = 40;
const CHAR_WIDTH = 6.7;
const KEYS: Record<string, Cell> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

export function Heatmap(props: HeatmapProps) {
  const { rows, columns, levels, scale, ends } = props;
  const figure = useRef<HTMLElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [pointed, setAt] = useState<Cell>();
  const [anchor, setAnchor] = useState<Cell>();
  const at = pointed && pointed[0] < rows && pointed[1] < columns ? pointed : undefined;
  const room = Math.min(useWidth(figure) - 2, MAX_WIDTH);
  const { width, height, texts } = layOut(props, room);

  useLayoutEffect(() => {
    if (canvas.current) paint(canvas.current, levels, columns, scale, width, height);
  }, [levels, columns, scale, width, height]);

  const cellAt = (event: MouseEvent): Cell => {
    const box = (event.currentTarget as HTMLElement).getBoundingClientRect();
    return [
      clamp(Math.floor(((event.clientY - box.top) / box.height) * rows), rows),
      clamp(Math.floor(((event.clientX - box.left) / box.width) * columns), columns),
    ];
  };
  const release = (event: PointerEvent) => {
    if (!anchor) return;
    const [first, last] = corners(anchor, cellAt(event));
    setAnchor(undefined);
    if (String(first) === String(last) || !props.onBox) props.onPick?.(cellAt(event));
    else props.onBox(first, last);
  };
  const press = (event: KeyboardEvent) => {
    const here = at ?? props.selected ?? [rows >> 1, columns >> 1];
    const move = KEYS[event.key];
    const zoom = ({ "+": 1, "=": 1, "-": -1 } as const)[event.key];
    if (move) setAt([clamp(here[0] + move[0], rows), clamp(here[1] + move[1], columns)]);
    else if (zoom) props.onZoom?.(zoom, here);
    else if (event.key === "Enter") props.onPick?.(here);
    else return;
    event.preventDefault();
  };
  const frame = ([first, last]: [Cell, Cell]) =>
    px({
      left: (first[1] * width) / columns,
      top: (first[0] * height) / rows,
      width: ((last[1] - first[1] + 1) * width) / columns,
      height: ((last[0] - first[0] + 1) * height) / rows,
    });

  return (
    <figure class="heatmap stack" ref={figure}>
      <div
        class="picture"
        style={px({ width, height })}
        role="application"
        aria-label={props.label}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys move a cursor in it
        tabIndex={0}
        onKeyDown={press}
        onPointerMove={(event) => setAt(cellAt(event))}
        onPointerLeave={() => setAt(undefined)}
        onPointerDown={(event) => {
          if (event.button) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          setAnchor(cellAt(event));
        }}
        onPointerUp={release}
        onWheel={(event) => {
          if (!event.ctrlKey || !props.onZoom) return;
          event.preventDefault();
          props.onZoom(event.deltaY < 0 ? 1 : -1, cellAt(event));
        }}
      >
        <canvas ref={canvas} />
        {texts && (
          <div class="texts mono" style={{ gridTemplateColumns: `repeat(${columns}, 1fr)` }}>
            {texts.map((text, i) => (
              <span key={i} style={{ color: ink(levels[i] ?? EMPTY, scale) }}>
                {text}
              </span>
            ))}
          </div>
        )}
        {props.selected && <i style={frame([props.selected, props.selected])} />}
        {at && <i style={frame(corners(props.onBox && anchor ? anchor : at, at))} />}
      </div>
      <div class="row legend mono">
        {ends && (
          <span class="scale">
            <span>{ends[0]}</span>
            <i class="ramp" style={{ background: ramp(scale) }} />
            <span>{ends[1]}</span>
          </span>
        )}
        {SPECIALS.filter(({ level }) => levels.includes(level)).map(({ label, colour }) => (
          <span key={label}>
            <i style={{ background: colour }} /> {label}
          </span>
        ))}
      </div>
      <figcaption class={at ? "mono" : "muted"} aria-live="polite">
        {at ? props.describe(at) : props.hint}
      </figcaption>
    </figure>
  );
}

/** Cells are square where they can be, and wide enough for their text where that fits. */
function layOut({ rows, columns, text }: HeatmapProps, room: number) {
  if (text && rows * 16 <= MAX_HEIGHT && columns * 20 <= room) {
    const texts = Array.from({ length: rows * columns }, (_, i) =>
      text([Math.floor(i / columns), i % columns]),
    );
    const needed = Math.max(...texts.map((one) => (one?.length ?? room) * CHAR_WIDTH + 6), 28);
    if (needed * columns <= room) {
      return {
        width: Math.floor(needed * columns),
        height: Math.min(28 * rows, MAX_HEIGHT),
        texts,
      };
    }
  }
  const side = Math.min(room / columns, MAX_HEIGHT / rows, 32);
  const [across, down] = [Math.min(columns, room), Math.min(rows, MAX_HEIGHT)];
  return {
    width: Math.round(Math.max(side * columns, Math.min(32 * columns, MIN_SIDE), across)),
    height: Math.round(Math.max(side * rows, Math.min(32 * rows, MIN_SIDE), down)),
  };
}

function paint(
  canvas: HTMLCanvasElement,
  levels: Uint8Array,
  columns: number,
  scale: Scale,
  width: number,
  height: number,
) {
  const rows = levels.length / columns;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const [across, down] = [canvas.width / columns, canvas.height / rows];
  const cells: number[][] = Array.from({ length: 256 }, () => []);
  for (const [i, level] of levels.entries()) cells[level]?.push(i);
  // Level by level, from the commonest: where cells share a pixel, the rare one stays visible.
  const order = [...cells.entries()].sort((a, b) => b[1].length - a[1].length);
  for (const [level, places] of order) {
    pen.fillStyle = colourOf(level, scale);
    for (const i of places) {
      const [row, column] = [Math.floor(i / columns), i % columns];
      const [x, y] = [Math.floor(column * across), Math.floor(row * down)];
      const [right, bottom] = [Math.floor((column + 1) * across), Math.floor((row + 1) * down)];
      pen.fillRect(x, y, right - x || 1, bottom - y || 1);
    }
  }
  if (Math.min(across, down) > 6 * devicePixelRatio) return;
  for (const level of conspicuous(cells, levels.length)) {
    for (const i of cells[level] ?? []) {
      pen.beginPath();
      const [x, y] = [((i % columns) + 0.5) * across, (Math.floor(i / columns) + 0.5) * down];
      pen.arc(x, y, 7 * devicePixelRatio, 0, 2 * Math.PI);
      for (const [colour, thickness] of [
        ["#fff", 4],
        [level > TOP ? colourOf(level, scale) : "#000", 2],
      ] as const) {
        pen.strokeStyle = colour;
        pen.lineWidth = thickness * devicePixelRatio;
        pen.stroke();
      }
    }
  }
}

/** The levels whose few cells get a ring: NaNs, infinities, and outliers far from all the rest. */
function conspicuous(cells: number[][], total: number): number[] {
  const size = (level: number) => cells[level]?.length ?? 0;
  const few = (level: number) => size(level) > 0 && size(level) <= Math.min(MAX_RINGS, total / 100);
  const used = Array.from({ length: TOP + 1 }, (_, level) => level).filter(size);
  const outliers = used.filter(
    (level) => few(level) && used.every((to) => to === level || Math.abs(to - level) > TOP / 6),
  );
  return [...outliers, ...SPECIALS.map(({ level }) => level).filter(few)];
}

function ink(level: number, scale: Scale): string {
  return level === EMPTY ? "var(--muted)" : isDark(level, scale) ? "#fff" : "#000";
}

function ramp(scale: Scale): string {
  const stops = Array.from({ length: 11 }, (_, i) => colourOf((i * TOP) / 10, scale));
  return `linear-gradient(to right, ${stops})`;
}

function clamp(value: number, length: number): number {
  return Math.max(0, Math.min(length - 1, value));
}

function corners(a: Cell, b: Cell): [Cell, Cell] {
  return [
    [Math.min(a[0], b[0]), Math.min(a[1], b[1])],
    [Math.max(a[0], b[0]), Math.max(a[1], b[1])],
  ];
}
