import { useMemo } from "preact/hooks";
import { px } from "../../components/pixels";
import type { Picture } from "./data";

// Okabe and Ito's, as in results/summation/picture.py.
const COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #f0e442 #999999".split(" ");
const WIDTH = 260;
const HEIGHT = 200;
const CELL = { largest: 18, ruled: 6 };
const WRAP = 32; // positions in a row, of a result that has only one axis

export function colourOf(order: number): string {
  return COLOURS[order % COLOURS.length] ?? "";
}

/** The result with its last axis across and the others down, coloured by order. */
export function OrderMap(props: { picture: Picture; chosen: number; onChoose(at: number): void }) {
  const { picture, chosen, onChoose } = props;
  const long = picture.shape.filter((length) => length > 1);
  const size = long.reduce((a, b) => a * b, 1);
  const across = long.length > 1 ? (long.at(-1) ?? 1) : Math.min(size, WRAP);
  const down = Math.ceil(size / across);
  const wide = Math.min(CELL.largest, WIDTH / across);
  const high = Math.min(Math.max(wide, 60 / down), CELL.largest, HEIGHT / down);
  const paths = useMemo(() => outlines(picture, across), [picture, across]);
  const choose = (at: number) => at >= 0 && at < size && onChoose(at);
  const rules = (count: number, cell: number, line: (k: number) => string) =>
    cell < CELL.ruled ? "" : Array.from({ length: count }, (_, k) => line(k)).join("");
  return (
    <button
      type="button"
      class="order-map"
      aria-label="Map of the result by order. The arrow keys choose a position."
      style={px({ width: wide * across, height: high * down })}
      onClick={(event) => {
        const box = event.currentTarget.getBoundingClientRect();
        const column = Math.floor(((event.clientX - box.left) / box.width) * across);
        const row = Math.floor(((event.clientY - box.top) / box.height) * down);
        if (event.detail) choose(row * across + Math.min(column, across - 1));
      }}
      onKeyDown={(event) => {
        const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across };
        const step = steps[event.key as keyof typeof steps];
        if (!step) return;
        event.preventDefault();
        event.stopPropagation();
        choose(chosen + step);
      }}
    >
      <svg viewBox={`0 0 ${across} ${down}`} preserveAspectRatio="none" aria-hidden="true">
        {paths.map(({ order, d }) => (
          <path key={order} d={d} fill={colourOf(order)} stroke={colourOf(order)} />
        ))}
        <path
          class="rules"
          d={
            rules(across, wide, (k) => `M${k} 0v${down}`) +
            rules(down, high, (k) => `M0 ${k}h${across}`)
          }
        />
      </svg>
      <span
        class="chosen"
        style={px({
          left: ((chosen % across) + 0.5) * wide,
          top: (Math.floor(chosen / across) + 0.5) * high,
          width: Math.max(wide, 6),
          height: Math.max(high, 6),
        })}
      />
    </button>
  );
}

/** The rarest order comes last and has an outline, so that a thin edge of it shows. */
function outlines({ stretches, orders }: Picture, across: number) {
  const paths = orders.map((_, order) => ({ order, d: "", count: 0 }));
  let at = 0;
  for (const [order, length] of stretches) {
    const path = paths[order];
    for (const end = at + length; path && at < end; ) {
      const rows = at % across ? 0 : Math.floor((end - at) / across);
      const width = Math.min(end - at, across - (at % across));
      path.d += `M${at % across} ${Math.floor(at / across)}h${width}v${rows || 1}h${-width}z`;
      path.count += width * (rows || 1);
      at += width * (rows || 1);
    }
  }
  return paths.sort((a, b) => b.count - a.count);
}
