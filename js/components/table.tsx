import "./table.css";
import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { count } from "../formats/words";
import { useInSight } from "./hooks";

const PAGE = 200;

export interface Column<Row> {
  label: string;
  cell(row: Row): ComponentChildren;
  /** Makes the column sortable. Rows without a key go last in either direction. */
  sortBy?(row: Row): number | bigint | string | null | undefined;
  /** Right-aligned, in the code font. */
  numeric?: boolean;
  /** The first click puts the largest on top, as one wants of errors. */
  largestFirst?: boolean;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  /** Makes the first cell of each row a button. */
  onPick?(row: Row): void;
  isPicked?(row: Row): boolean;
  /** Hears of each new order, so that rows which are not here yet can be fetched. */
  onSort?(isSorted: boolean): void;
}

const collator = new Intl.Collator("en", { numeric: true });

export function Table<Row>(props: TableProps<Row>) {
  const { label, columns, rows, onPick, isPicked } = props;
  const element = useRef<HTMLDivElement>(null);
  const [order, setOrder] = useState<{ by: string; sign: 1 | -1 }>();
  const [asked, setLimit] = useState(PAGE);
  const sortBy = columns.find((column) => column.label === order?.by)?.sortBy;
  const sorted = useMemo(() => {
    const numbered = rows.map((row, id) => ({ row, id, key: sortBy?.(row) }));
    return order ? numbered.sort((a, b) => compare(a.key, b.key, order.sign)) : numbered;
  }, [rows, order, sortBy]);
  const picked = sorted.findIndex(({ row }) => isPicked?.(row));
  const limit = Math.max(asked, order ? 0 : picked + PAGE / 10);
  useInSight(element, ".picked", order ? undefined : picked);
  // A third click goes back to the rows' own order.
  const sort = (by: string, first: 1 | -1) => {
    const sign = order?.by !== by ? first : order.sign === first ? (-first as 1 | -1) : undefined;
    setOrder(sign && { by, sign });
    props.onSort?.(!!sign);
    element.current?.scrollTo({ top: 0 });
  };

  return (
    <div class="table" ref={element}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ label, numeric, sortBy, largestFirst }) => {
              const sign = order?.by === label ? order.sign : 0;
              const direction = sign ? (sign > 0 ? "ascending" : "descending") : undefined;
              return (
                <th key={label} scope="col" class={numeric ? "numeric" : ""} aria-sort={direction}>
                  {sortBy ? (
                    <button
                      type="button"
                      class="link"
                      onClick={() => sort(label, largestFirst ? -1 : 1)}
                    >
                      {label}
                    </button>
                  ) : (
                    label
                  )}
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, limit).map(({ row, id }) => (
            <tr key={id} class={isPicked?.(row) ? "picked" : ""}>
              {columns.map((column, i) => (
                <td key={column.label} class={column.numeric ? "numeric mono" : ""}>
                  {onPick && i === 0 ? (
                    <button type="button" class="link" onClick={() => onPick(row)}>
                      {column.cell(row)}
                    </button>
                  ) : (
                    column.cell(row)
                  )}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + 5 * PAGE)}>
          Show more ({count(rows.length - limit)} left)
        </button>
      )}
    </div>
  );
}

type Key = ReturnType<NonNullable<Column<never>["sortBy"]>>;

function compare(a: Key, b: Key, sign: number): number {
  if (a == null || b == null) return Number(a == null) - Number(b == null);
  if (typeof a === "string" && typeof b === "string") return sign * collator.compare(a, b);
  return a < b ? -sign : a > b ? sign : 0;
}
