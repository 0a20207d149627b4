import { MarkedDigits } from "./digits";
import { Table } from "./table";

/** An index, two values as exact text, and how far apart they are. */
export type WorstRow = [string, string, string, string];

export function WorstElements({ rows, names }: { rows: WorstRow[]; names: [string, string] }) {
  return (
    <Table
      label="Worst elements"
      rows={rows}
      columns={[
        { label: "index", cell: (row) => <span class="mono">[{row[0] || "()"}]</span> },
        { label: names[0], cell: (row) => <MarkedDigits text={row[1]} against={row[2]} /> },
        { label: names[1], cell: (row) => <MarkedDigits text={row[2]} against={row[1]} /> },
        { label: "difference", numeric: true, cell: (row) => row[3] },
      ]}
    />
  );
}
