import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useWidth } from "../../components/hooks";
import { px } from "../../components/pixels";
import type { Notation } from "../../formats/text";
import type { Cell, Cells } from "./cells";
import type { Index } from "./data";
import { charWidth, type Extent, include, measure, pointOf, wrapOf } from "./measure";
import { useTrack } from "./scroll";
import { block, indexAt, nth, positionOn, rangeOf, rank, type Slice } from "./slice";

const HEIGHT = 200; // of the rows on show, so that the first view is compact
const HEADER = 20;
const SCROLLBAR = 14;

interface GridProps {
  slice: Slice;
  cells: Cells;
  notation: Notation;
  /** Line up decimal points. */
  align: boolean;
  /** Whether the cursor is shown; each new value also scrolls it into view. */
  cursor: number;
  onMove(index: Index, extend: boolean): void;
  onPick(): void;
  /** Of the element that takes the keys. */
  keys: RefObject<HTMLTableElement | null>;
  /** Returns whether it used the key. */
  onKey(event: KeyboardEvent): boolean;
}

export function Grid(props: GridProps) {
  const { slice, cells, notation, align, cursor, onMove, onPick, onKey } = props;
  const outer = useRef<HTMLDivElement>(null);
  const scroller = useRef<HTMLDivElement>(null);
  const wheeled = useRef(0);
  const available = useWidth(outer);
  const char = useMemo(() => charWidth(outer.current), [available]);
  const extent = useMemo<Extent>(() => ({ length: 0, before: 0, after: 0 }), [notation]);
  // The first element on show. Not a row and a column, since a wrapped axis may be wrapped anew.
  const [corner, setCorner] = useState<[number, number]>([0, 0]);
  const [, setLayouts] = useState(0);

  const [down, across] = slice.axes;
  const [rowRange, columnRange] = [rangeOf(slice, down), rangeOf(slice, across)];
  const wrapped = down === null;
  const digits = (range = columnRange) =>
    String(Math.max(range[0], nth(range, range[1] - 1))).length;
  const labelWidth =
    across === null ? 0 : Math.ceil(digits(wrapped ? columnRange : rowRange) * char + 14);
  const room = available - labelWidth - SCROLLBAR - 2;
  const size = measure(extent, wrapped ? 3 : digits(), room, char, align);
  const fitting = Math.max(Math.floor(room / size.width), 1);
  const columns = wrapped ? wrapOf(columnRange[1], fitting) : columnRange[1];
  const rows = wrapped ? Math.ceil(columnRange[1] / columns) : rowRange[1];
  const shownRows = Math.min(rows, Math.max(Math.floor(HEIGHT / size.height), 2));
  const shownColumns = Math.min(columns, fitting);
  const top = Math.min(wrapped ? Math.floor(corner[1] / columns) : corner[0], rows - shownRows);
  const left = wrapped ? 0 : Math.min(corner[1], columns - shownColumns);

  const scrollTo = (row: number, column: number) => {
    const to = clamp(row, rows - shownRows);
    setCorner(wrapped ? [0, to * columns] : [to, clamp(column, columns - shownColumns)]);
  };
  const indexOf = (row: number, column: number) => {
    if (!wrapped) return indexAt(slice, row, column);
    const n = row * columns + column;
    return n < columnRange[1] ? indexAt(slice, 0, n) : undefined;
  };
  const along = positionOn(slice, across);
  const [atRow, atColumn] = wrapped
    ? [Math.floor(along / columns), along % columns]
    : [positionOn(slice, down), along];

  const lastRow = { first: top, last: rows - shownRows, pitch: size.height };
  const lastColumn = { first: left, last: columns - shownColumns, pitch: size.width };
  const vertical = useTrack(scroller, "scrollTop", lastRow, (row) =>
    setCorner(([, column]) => (wrapped ? [0, row * columns] : [row, column])),
  );
  const horizontal = useTrack(scroller, "scrollLeft", lastColumn, (column) =>
    setCorner(([row]) => [row, column]),
  );

  const before = JSON.stringify(extent);
  const lines = sequence(top, shownRows).map((row) =>
    sequence(left, shownColumns).map((column) => {
      const index = indexOf(row, column);
      const cell = index && cells.at(index, slice);
      if (cell) include(extent, cell.text(notation));
      return { index, cell, current: cursor > 0 && row === atRow && column === atColumn };
    }),
  );
  const grown = before !== JSON.stringify(extent);
  useLayoutEffect(() => {
    if (grown) setLayouts((n) => n + 1);
  });

  // Follow the cursor when it moves, and keep it on show if a new layout would push it out.
  let revealing = false;
  const followed = useRef({ cursor: 0, visible: false });
  const visible = lines.some((line) => line.some((one) => one.current));
  useLayoutEffect(() => {
    if (cursor && !visible && (followed.current.cursor !== cursor || followed.current.visible)) {
      revealing = true; // the values there may be wider, and push it out before it ever shows
      scrollTo(reveal(top, shownRows, atRow), reveal(left, shownColumns, atColumn));
    }
  }, [cursor, columns, shownRows, shownColumns]);
  useLayoutEffect(() => {
    followed.current = { cursor, visible: visible || revealing };
  });

  const press = (event: KeyboardEvent) => {
    const far = event.ctrlKey || event.metaKey;
    const moves: Record<string, [number, number]> = {
      ArrowUp: [far ? 0 : atRow - 1, atColumn],
      ArrowDown: [far ? rows : atRow + 1, atColumn],
      ArrowLeft: [atRow, far ? 0 : atColumn - 1],
      ArrowRight: [atRow, far ? columns : atColumn + 1],
      PageUp: [atRow - shownRows, atColumn],
      PageDown: [atRow + shownRows, atColumn],
      Home: [far ? 0 : atRow, 0],
      End: [far ? rows : atRow, columns],
    };
    const to = moves[event.key];
    if (to) {
      // A wrapped axis runs on from the end of one row to the start of the next.
      const runsOn = wrapped && !far && /Left|Right/.test(event.key);
      const [row, column] = [clamp(to[0], rows - 1), runsOn ? to[1] : clamp(to[1], columns - 1)];
      const n = clamp(row * columns + column, columnRange[1] - 1);
      onMove(wrapped ? indexAt(slice, 0, n) : indexAt(slice, row, column), event.shiftKey);
    } else if (event.key === "Enter" && !event.shiftKey && !far) onPick();
    else if (!onKey(event)) return;
    event.preventDefault();
  };
  const wheel = (event: WheelEvent) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!(sideways ? horizontal : vertical).scaled) return;
    event.preventDefault();
    wheeled.current += (event.deltaX + event.deltaY) / (sideways ? size.width : size.height);
    const by = Math.trunc(wheeled.current);
    wheeled.current -= by;
    scrollTo(top + (sideways ? 0 : by), left + (sideways ? by : 0));
  };

  const selected = slice.anchor && block(slice);
  const inBlock = (index: Index) =>
    selected?.every((range, axis) => rank(range, index[axis] ?? 0) !== undefined);
  const relative = wrapped && rows > 1;
  const offset = (column: number) =>
    `${columnRange[2] < 0 ? "-" : "+"}${column * Math.abs(columnRange[2])}`;
  const hasHeader = across !== null;
  const hasLabels = !wrapped || relative;
  const width = (hasLabels ? labelWidth : 0) + shownColumns * size.width;
  const height = (hasHeader ? HEADER : 0) + shownRows * size.height;

  return (
    <div class="grid mono" ref={outer}>
      <div
        ref={scroller}
        class="scroller"
        tabIndex={-1}
        style={{
          overflowX: horizontal.travel ? "scroll" : "hidden",
          overflowY: vertical.travel ? "scroll" : "hidden",
        }}
        onScroll={() => {
          vertical.onScroll();
          horizontal.onScroll();
        }}
        onWheel={wheel}
      >
        <div style={px({ width, height })}>
          <div style={px({ width: width + horizontal.travel, height: height + vertical.travel })}>
            <table
              // biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA's data grid
              role="grid"
              ref={props.keys}
              class={size.lines > 1 ? "wrapped" : ""}
              aria-label="Values"
              aria-rowcount={rows + 1}
              aria-activedescendant={visible ? "cursor" : undefined}
              tabIndex={0}
              style={px({ width })}
              onKeyDown={press}
            >
              {hasHeader && (
                <thead>
                  <tr style={px({ height: HEADER })}>
                    {hasLabels && <th style={px({ width: labelWidth })} />}
                    {sequence(left, shownColumns).map((column) => (
                      <th key={column} scope="col">
                        {relative ? offset(column) : nth(columnRange, column)}
                      </th>
                    ))}
                  </tr>
                </thead>
              )}
              <tbody>
                {lines.map((line, r) => (
                  <tr key={r} style={px({ height: size.height })} aria-rowindex={top + r + 2}>
                    {hasLabels && (
                      <th scope="row">
                        {wrapped ? nth(columnRange, (top + r) * columns) : nth(rowRange, top + r)}
                      </th>
                    )}
                    {line.map(({ index, cell, current }, c) => {
                      if (!index) return <td key={c} />;
                      const text = cell?.text(notation) ?? "";
                      const pad = size.aligned ? extent.after - text.length + pointOf(text) : 0;
                      return (
                        <td
                          key={c}
                          id={current ? "cursor" : undefined}
                          class={`${toneOf(cell)} ${inBlock(index) ? "block" : ""}`}
                          data-index={index.join(",")}
                          style={{ "--pad": pad }}
                          onPointerDown={(event) => event.button || onMove(index, event.shiftKey)}
                          onPointerEnter={(event) =>
                            event.buttons === 1 && cursor && onMove(index, true)
                          }
                          onPointerUp={onPick}
                        >
                          {text.length > size.capacity
                            ? `${text.slice(0, size.capacity - 1)}…`
                            : text}
                        </td>
                      );
                    })}
                  </tr>
                ))}
              </tbody>
            </table>
          </div>
        </div>
      </div>
    </div>
  );
}

function toneOf(cell: Cell | undefined): string {
  if (!cell) return "missing";
  if (cell.masked || cell.unstored) return "absent";
  return cell.bits && /nan|inf/.test(cell.text("hex")) ? "special" : "";
}

/** The least scrolling for a neighbouring position, and a jump to the middle for a distant one. */
function reveal(first: number, shown: number, wanted: number): number {
  if (wanted < first - 1 || wanted > first + shown) return wanted - Math.floor((shown - 1) / 2);
  return Math.max(Math.min(first, wanted), wanted - shown + 1);
}

function sequence(first: number, length: number): number[] {
  return Array.from({ length }, (_, i) => first + i);
}

function clamp(value: number, most: number): number {
  return Math.max(0, Math.min(most, value));
}
