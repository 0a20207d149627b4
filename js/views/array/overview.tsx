import { useMemo, useRef, useState } from "preact/hooks";
import { EMPTY, MINUS_INF, SPECIALS } from "../../components/colours";
import { Whole } from "../../components/fresh";
import { Heatmap, type Cell as Place } from "../../components/heatmap";
import { useWidth } from "../../components/hooks";
import { Choice } from "../../components/tabs";
import type { Notation } from "../../formats/text";
import { count, fromBase64, subscript } from "../../formats/words";
import type { Cells } from "./cells";
import { type FreshArray, type HeatmapData, type Index, offer, type Range } from "./data";
import { box, indexAt, part, positionOn, product, rangeOf, rank, type Slice, spell } from "./slice";

const MAX_CELLS = { rows: 160, columns: 380 }; // two pixels each
const MIN_CELLS = 32; // kept of an array's short side, however long the other
const ZOOM = 4;

interface OverviewProps {
  fresh: FreshArray;
  slice: Slice;
  cells: Cells;
  notation: Notation;
  cursor: boolean;
  onPick(index: Index): void;
  /** Goes to the highest or the lowest value in a box; a NaN is both. */
  onFind(params: { ranges: Range[]; highest: boolean; log: boolean }): void;
}

type Area = [rows: Range, columns: Range];

export function Overview(props: OverviewProps) {
  const { fresh, slice } = props;
  const { data } = fresh;
  const element = useRef<HTMLDivElement>(null);
  const narrow = useWidth(element) < 2 * MAX_CELLS.columns;
  const [zooms, setZooms] = useState<Area[]>([]);
  const [scale, setScale] = useState<"linear" | "log">("linear");
  const [deep, setDeep] = useState(false);

  const full: Area = [rangeOf(slice, slice.axes[0]), rangeOf(slice, slice.axes[1])];
  const [rows, columns] = zooms.at(-1) ?? full;
  const hidden = slice.ranges.map((range, axis) => !slice.axes.includes(axis) && range[1] > 1);
  const ranges = box(slice, rows, columns).map((range, axis) =>
    deep && hidden[axis] ? rangeOf(slice, axis) : range,
  );
  const most = narrow ? MAX_CELLS.rows : MAX_CELLS.columns;
  const shrink = Math.max(rows[1] / MAX_CELLS.rows, columns[1] / most, 1);
  const size = [rows, columns].map(([, n]) =>
    Math.max(Math.ceil(n / shrink), Math.min(n, MIN_CELLS)),
  );
  const values = product(ranges.map(([, n]) => n));

  const zoomIn = (row: number, column: number) => {
    const around = (range: Range, at: number) => {
      const length = Math.max(Math.ceil(range[1] / ZOOM), Math.min(range[1], 2));
      return part(
        range,
        Math.max(0, Math.min(range[1] - length, at - Math.floor(length / 2))),
        length,
      );
    };
    if (rows[1] > 2 || columns[1] > 2)
      setZooms([...zooms, [around(rows, row), around(columns, column)]]);
  };
  const zoomOut = () => setZooms(zooms.slice(0, -1));
  const zoomed: Slice = { ...slice, ranges: box(slice, rows, columns) };
  const cursorInside = zoomed.ranges.every(
    (range, axis) => rank(range, slice.index[axis] ?? 0) !== undefined,
  );
  const cursor =
    props.cursor && cursorInside ? slice.axes.map((axis) => positionOn(zoomed, axis)) : undefined;

  return (
    <div class="stack" ref={element}>
      <div class="row controls">
        {data.format?.encoding && (
          <Choice
            label="Colour scale"
            options={["linear", "log"] as const}
            value={scale}
            onChange={setScale}
          />
        )}
        <span class="row">
          <button
            type="button"
            disabled={rows[1] <= 2 && columns[1] <= 2}
            onClick={() =>
              zoomIn(
                cursor?.[0] ?? Math.floor(rows[1] / 2),
                cursor?.[1] ?? Math.floor(columns[1] / 2),
              )
            }
          >
            Zoom in
          </button>
          <button type="button" disabled={!zooms.length} onClick={zoomOut}>
            Zoom out
          </button>
        </span>
        {hidden.includes(true) && (
          <label>
            <input type="checkbox" checked={deep} onChange={() => setDeep(!deep)} />
            all planes at once
          </label>
        )}
        <span class="mono muted">
          {scale === "log" || data.format?.parts === 2 ? "magnitudes of " : ""}
          {subscript(spellAll(ranges, slice, data.shape))}
        </span>
      </div>
      <Whole<HeatmapData>
        fresh={fresh}
        method="heatmap"
        params={{ ranges, axes: slice.axes, size, log: scale === "log" }}
        offer={offer(data, "Draw the heatmap", values)}
      >
        {(picture) => (
          <Picture
            {...props}
            picture={picture}
            zoomed={zoomed}
            ranges={ranges}
            at={cursor}
            log={scale === "log"}
            onArea={(area) => setZooms([...zooms, area])}
            onZoom={(direction, row, column) => (direction > 0 ? zoomIn(row, column) : zoomOut())}
          />
        )}
      </Whole>
    </div>
  );
}

interface PictureProps extends OverviewProps {
  picture: HeatmapData;
  zoomed: Slice;
  ranges: Range[];
  at: number[] | undefined;
  log: boolean;
  onArea(area: Area): void;
  onZoom(direction: 1 | -1, row: number, column: number): void;
}

function Picture({ picture, zoomed, ranges, at, ...props }: PictureProps) {
  const { data } = props.fresh;
  const levels = useMemo(() => fromBase64(picture.levels), [picture]);
  const [[height, width], [tall, wide]] = [picture.size, picture.cell];
  const [rows, columns] = [rangeOf(zoomed, zoomed.axes[0]), rangeOf(zoomed, zoomed.axes[1])];
  const depth = ranges.reduce(
    (n, range, axis) => (zoomed.axes.includes(axis) ? n : n * range[1]),
    1,
  );
  const each = tall * wide * depth;
  const area = (first: Place, last: Place): Area => [
    part(rows, first[0] * tall, (last[0] - first[0] + 1) * tall),
    part(columns, first[1] * wide, (last[1] - first[1] + 1) * wide),
  ];
  const text = ([row, column]: Place) =>
    props.cells.at(indexAt(zoomed, row, column), props.slice)?.text(props.notation);
  const covered = (place: Place) => {
    const [down, across] = area(place, place);
    return ranges.map((range, axis) =>
      axis === zoomed.axes[0] ? down : axis === zoomed.axes[1] ? across : range,
    );
  };
  const levelAt = (place: Place) => levels[place[0] * width + place[1]] ?? EMPTY;
  const describe = (place: Place) => {
    if (each === 1) return `${subscript(indexAt(zoomed, ...place))} ${text(place) ?? ""}`;
    const level = levelAt(place);
    const special = SPECIALS.find((one) => one.level === level)?.label;
    const holds = special ? ` holds ${special}` : level === EMPTY ? " holds no stored value" : "";
    return subscript(spellAll(covered(place), zoomed, data.shape)) + holds;
  };
  const pick = (place: Place) => {
    const level = levelAt(place);
    const highest = level !== MINUS_INF && level >= picture.typical;
    if (each === 1) props.onPick(indexAt(zoomed, ...place));
    else if (tall * wide > 1) props.onArea(area(place, place));
    else props.onFind({ ranges: covered(place), highest, log: props.log });
  };
  const merged = `Each cell shows the most unusual of up to ${count(each)} values. `;
  return (
    <Heatmap
      label="Heatmap"
      rows={height}
      columns={width}
      levels={levels}
      scale={picture.scale}
      ends={picture.ends ?? undefined}
      describe={describe}
      hint={`${data.sparse ? "Only stored entries are drawn. " : ""}${each > 1 ? merged : ""}${tall * wide > 1 ? "Click or drag" : "Drag"} to zoom.`}
      text={each === 1 ? text : undefined}
      selected={at && [Math.floor((at[0] ?? 0) / tall), Math.floor((at[1] ?? 0) / wide)]}
      onPick={pick}
      onBox={(first, last) => props.onArea(area(first, last))}
      onZoom={(direction, [row, column]) => props.onZoom(direction, row * tall, column * wide)}
    />
  );
}

/** Spells a box in which axes that are not shown may have many positions too. */
function spellAll(ranges: Range[], { axes }: Slice, shape: number[]): string[] {
  const sliced = ranges.flatMap((range, axis) =>
    axes.includes(axis) || range[1] > 1 ? [axis] : [],
  );
  return spell(ranges, sliced, shape);
}
