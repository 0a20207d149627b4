import { useState } from "preact/hooks";
import { Following, type Fresh, useWhole } from "../../components/fresh";
import { useRequest } from "../../components/hooks";
import { type Column, Table } from "../../components/table";
import { Badge } from "../../components/tip";
import { Opened } from "../../components/view";
import type { Standing } from "../../components/watch";
import { count } from "../../formats/words";
import type { DataSource, ViewProps } from "../../protocol";
import type { StatName, Stats } from "../array/data";

interface Row {
  key: string;
  name: string;
  dtype: string;
  shape: string;
  device: string;
  size: number | string;
  /** The paths that are this very array. */
  tied: string;
  shares: boolean;
  stats?: Stats;
}

export interface ContainerData extends Standing {
  kind: "container";
  name: string | null;
  sentences: string[];
  /** The first rows of `total`, and their statistics if those were quick to work out. */
  rows: Row[];
  stats: Stats[] | null;
  total: number;
  workload: number;
}

const STATS: StatName[] = ["nan", "inf", "min", "max", "mean", "std"];

export function ContainerView(props: ViewProps<ContainerData>) {
  return (
    <Following {...props} what={props.data.name ?? "The container"}>
      {(fresh) => <Contents fresh={fresh} parent={props.source} />}
    </Following>
  );
}

function Contents({ fresh, parent }: { fresh: Fresh<ContainerData>; parent: DataSource }) {
  const { data, source } = fresh;
  const [filter, setFilter] = useState("");
  const [opened, setOpened] = useState<string>();
  const partial = data.rows.length < data.total;
  const all = useRequest<{ rows: Row[] }>(source, "rows", partial && source.live ? {} : undefined);
  const known = all.value?.rows ?? data.rows;
  const asked = useWhole<{ stats: Stats[] }>({
    fresh,
    method: "stats",
    skip: Boolean(data.stats && !all.value),
    offer: data.stats ? undefined : { label: "Work out statistics", values: data.workload },
  });
  const stats = asked.value?.stats ?? data.stats;
  const rows = known
    .map((row, i) => ({ ...row, stats: stats?.[i] }))
    .filter((row) => `${row.name} ${row.dtype}`.toLowerCase().includes(filter.toLowerCase()));
  const open = (row: Row) => {
    setOpened(row.key === opened ? undefined : row.key);
    parent.select(row.key === opened ? {} : { path: row.key });
  };
  return (
    <>
      {data.sentences.map((sentence, i) => (
        <p key={sentence} class={i ? "muted" : ""}>
          {sentence}
        </p>
      ))}
      {data.total > 12 && (
        <div class="row">
          <input
            type="search"
            aria-label="Filter by path or dtype"
            placeholder="Filter by path or dtype"
            value={filter}
            onInput={(event) => setFilter(event.currentTarget.value)}
          />
          {rows.length < data.total && (
            <span class="muted">
              {count(rows.length)} of {count(data.total)}
            </span>
          )}
        </div>
      )}
      {data.total > 0 && (
        <Table
          label="Arrays"
          rows={rows}
          columns={columnsFor(known, stats ?? [])}
          onPick={open}
          isPicked={(row) => row.key === opened}
        />
      )}
      {asked.status}
      <Opened source={parent} name={opened} />
    </>
  );
}

function columnsFor(rows: Row[], stats: Stats[]): Column<Row>[] {
  const text = (label: "dtype" | "shape" | "device"): Column<Row> => ({
    label,
    cell: (row) => <code>{row[label]}</code>,
    sortBy: (row) => row[label],
  });
  const sharing: Column<Row> = {
    label: "tied",
    cell: ({ tied, shares }) =>
      shares && (
        <Badge
          label={tied ? "tied" : "shares"}
          explanation={
            tied
              ? `It is the same array as ${tied}.`
              : "It has bytes in common with another array here."
          }
          warning
        />
      ),
    sortBy: (row) => (row.shares ? row.tied : undefined),
  };
  const statistic = (name: StatName): Column<Row> => ({
    label: name,
    numeric: true,
    cell: (row) => <span class={/nan|inf/.test(name) ? "special" : ""}>{row.stats?.[name]}</span>,
    sortBy: (row) => sortKey(row.stats?.[name]),
  });
  return [
    { label: "path", cell: (row) => <code>{row.name}</code>, sortBy: (row) => row.name },
    ...(rows.some((row) => row.shares) ? [sharing] : []),
    text("dtype"),
    text("shape"),
    ...(rows.some((row) => row.device !== "cpu") ? [text("device")] : []),
    {
      label: "values",
      numeric: true,
      cell: (row) => count(row.size),
      sortBy: (row) => BigInt(row.size),
    },
    ...STATS.filter((name) => stats.some((one) => name in one)).map(statistic),
  ];
}

function sortKey(text: string | undefined): number | bigint | undefined {
  const plain = text?.replace(/[≈, ]/g, "") ?? "";
  if (/^-?\d+$/.test(plain)) return BigInt(plain);
  return plain && !Number.isNaN(Number(plain)) ? Number(plain) : undefined;
}
