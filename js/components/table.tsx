import "./table.css";
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count } from "../formats/words";

const PAGE = 200;

export interface Column<Row> {
  label: string;
  cell(row: Row): ComponentChildren;
  /** Makes the column sortable. Rows without a key go last in either direction. */
  sortBy?(row: Row): number | bigint | string | null | undefined;
  /** Right-aligned, in the code font. */
  numeric?: boolean;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  /** Makes the first cell of each row a button. */
  onPick?(row: Row): void;
  isPicked?(row: Row): boolean;
}

const collator = new Intl.Collator("en", { numeric: true });

export function Table<Row>({ label, columns, rows, onPick, isPicked }: TableProps<Row>) {
  const [order, setOrder] = useState<{ by: string; sign: 1 | -1 }>();
  const [limit, setLimit] = useState(PAGE);
  const sortBy = columns.find((column) => column.label === order?.by)?.sortBy;
  const sorted = useMemo(() => {
    const numbered = rows.map((row, id) => ({ row, id, key: sortBy?.(row) }));
    return order ? numbered.sort((a, b) => compare(a.key, b.key, order.sign)) : numbered;
  }, [rows, order, sortBy]);
  // A third click goes back to the rows' own order.
  const sort = (by: string) =>
    setOrder(order?.by !== by ? { by, sign: 1 } : order.sign > 0 ? { by, sign: -1 } : undefined);

  return (
    <div class="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ label, numeric, sortBy }) => {
              const sign = order?.by === label ? order.sign : 0;
              const direction = sign ? (sign > 0 ? "ascending" : "descending") : undefined;
              return (
                <th key={label} scope="col" class={numeric ? "numeric" : ""} aria-sort={direction}>
                  {sortBy ? (
                    <button type="button" class="link" onClick={() => sort(label)}>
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
