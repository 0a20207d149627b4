import "./errorchart.css";
import { useRef } from "preact/hooks";
import { figure } from "../formats/words";
import { useWidth } from "./hooks";
import { px } from "./pixels";

export interface Point {
  id: number;
  label: string;
  /** The path of its layer, by which the axis is labelled. */
  layer?: string;
  /** Relative errors: 0 is drawn on the "exact" line, and null not at all. */
  line: number | null;
  cross: number | null;
}

interface ErrorChartProps {
  label: string;
  points: Point[];
  legend: { line: string; cross: string; marked: string };
  marked: number | null;
  picked: number | null;
  onPick(id: number): void;
}

const HEIGHT = 150;
const MARGIN = { left: 44, right: 10, top: 8, bottom: 10 };
const EXACT_GAP = 16;
const MOST_TICKS = 5;
const AXIS = 14; // the height of the layers' names
const CHAR_WIDTH = 6.1;

/** Two series of relative errors on a logarithmic axis. Click a point, or use the arrow keys. */
export function ErrorChart({ label, points, legend, marked, picked, onPick }: ErrorChartProps) {
  const frame = useRef<HTMLElement>(null);
  const width = Math.min(useWidth(frame), Math.max(320, 60 * points.length), 900);
  const powers = points.flatMap((p) => [p.line, p.cross].flatMap((e) => (e ? Math.log10(e) : [])));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -7));
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), 0));
  const floor = HEIGHT - MARGIN.bottom;
  const slot = (width - MARGIN.left - MARGIN.right) / Math.max(1, points.length);
  const x = (at: number) => MARGIN.left + slot * (at + 0.5);
  const y = (error: number) =>
    error
      ? MARGIN.top + ((high - Math.log10(error)) / (high - low)) * (floor - EXACT_GAP - MARGIN.top)
      : floor;
  const every = Math.ceil((high - low) / MOST_TICKS);
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => high - i).filter(
    (power) => power % every === 0,
  );
  const path = points.map((p, at) => (p.line === null ? "" : `${x(at)},${y(p.line)}`)).join(" ");
  const position = (id: number | null) => points.findIndex((p) => p.id === id);
  const bands = bandsOf(points, slot);
  const size = Math.max(1.2, Math.min(3, slot / 3));
  const pickAt = (at: number) => {
    const point = points[Math.max(0, Math.min(points.length - 1, at))];
    if (point) onPick(point.id);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    pickAt(position(picked) + by);
  };
  const onClick = (event: MouseEvent) => {
    const left = (event.currentTarget as Element).getBoundingClientRect().left;
    pickAt(Math.floor((event.clientX - left - MARGIN.left) / slot));
  };
  const rule = (id: number | null, kind: string) =>
    position(id) >= 0 && (
      <line class={kind} x1={x(position(id))} x2={x(position(id))} y1={0} y2={HEIGHT} />
    );

  return (
    <figure class="errorchart" ref={frame}>
      <div
        role="slider"
        tabIndex={0}
        aria-label={label}
        aria-valuemin={0}
        aria-valuemax={points.length - 1}
        aria-valuenow={Math.max(0, position(picked))}
        aria-valuetext={points[position(picked)]?.label}
        style={px({ width })}
        onKeyDown={onKeyDown}
        onClick={onClick}
      >
        <svg width={width} height={HEIGHT + (bands.length ? AXIS : 0)} aria-hidden="true">
          {[0, ...ticks.map((power) => 10 ** power)].map((error) => (
            <g key={error} class="tick">
              <line x1={MARGIN.left} x2={width - MARGIN.right} y1={y(error)} y2={y(error)} />
              <text x={MARGIN.left - 5} y={y(error) + 3}>
                {error ? brief(error) : "exact"}
              </text>
            </g>
          ))}
          {bands.map(({ name, start, stop }) => (
            <g key={start} class="band">
              <line x1={x(start - 0.5)} x2={x(start - 0.5)} y1={MARGIN.top} y2={HEIGHT + AXIS} />
              <text x={x(start - 0.5) + 3} y={HEIGHT + AXIS - 4}>
                {fitted(name, slot * (stop - start))}
              </text>
            </g>
          ))}
          {rule(picked, "picked")}
          {rule(marked, "marked")}
          <polyline points={path} />
          {points.map((p, at) => (
            <g key={p.id}>
              {p.line !== null && <circle cx={x(at)} cy={y(p.line)} r={size} />}
              {p.cross !== null && <path d={cross(x(at), y(p.cross), size)} />}
            </g>
          ))}
        </svg>
      </div>
      <figcaption class="row muted">
        <span class="key line">{legend.line}</span>
        <span class="key cross">{legend.cross}</span>
        {marked !== null && <span class="key marked">{legend.marked}</span>}
      </figcaption>
    </figure>
  );
}

interface Band {
  name: string;
  start: number;
  stop: number;
}

/** Stretches of one layer, at the greatest depth at which most of the axis gets a name. */
function bandsOf(points: Point[], slot: number): Band[] {
  const paths = points.map((point) => partsOf(point.layer ?? ""));
  for (let depth = paths.reduce((n, path) => Math.max(n, path.length), 0); depth > 0; depth--) {
    const bands: Band[] = [];
    for (const [at, path] of paths.entries()) {
      const [name, last] = [path.slice(0, depth).join(""), bands.at(-1)];
      if (last?.name === name) last.stop = at + 1;
      else bands.push({ name, start: at, stop: at + 1 });
    }
    const named = bands.filter((band) => fitted(band.name, slot * (band.stop - band.start)));
    const covered = named.reduce((sum, band) => sum + band.stop - band.start, 0);
    if (covered > 0.7 * paths.filter((path) => path.length).length) return named;
    if (depth === 1) return thinned(bands, slot, points.length);
  }
  return [];
}

/** Layers too narrow for their names: one is named, and takes the room of the next few. */
function thinned(bands: Band[], slot: number, count: number): Band[] {
  let free = 0;
  return bands.flatMap(({ name, start }) => {
    const stop = start + Math.ceil(((name.length + 2) * CHAR_WIDTH) / slot);
    if (!name || start < free || stop > count) return [];
    free = stop;
    return [{ name, start, stop }];
  });
}

/** The end of a path that fits, if that still has its number, which tells it from its like. */
function fitted(name: string, width: number): string {
  const parts = partsOf(name);
  const numbered = parts.findLastIndex((part) => /^.?\d+$/.test(part));
  const ends = parts.map((_, at) => parts.slice(at).join("").replace(/^[./]/, ""));
  const fitting = ends.slice(0, numbered < 0 ? undefined : numbered + 1);
  return fitting.find((end) => end.length * CHAR_WIDTH + 6 < width) ?? "";
}

/** Splits `layers.0.fc` into `layers`, `.0` and `.fc`. */
export function partsOf(layer: string): string[] {
  return layer ? layer.split(/(?=[./])/) : [];
}

function cross(x: number, y: number, r: number): string {
  return `M${x - r},${y - r}l${2 * r},${2 * r}m0,${-2 * r}l${-2 * r},${2 * r}`;
}

/** A relative error in two digits. The kernel sends anything larger than 1000 as 1000. */
export function brief(error: number | null): string {
  if (error === null) return "";
  if (error >= 1000) return "≥1000";
  return figure(error, 2);
}
