import { useMemo, useState } from "preact/hooks";
import { Figures } from "../../components/answer";
import { useRequest } from "../../components/hooks";
import { Pending } from "../../components/note";
import { type Column, Table } from "../../components/table";
import { severity, VerdictBanner, VerdictChip } from "../../components/verdict";
import { Child } from "../../components/view";
import { count } from "../../formats/words";
import type { ViewProps } from "../../protocol";
import type { ContainersData, Item } from "./data";

const COLUMNS: Column<Item>[] = [
  {
    label: "item",
    cell: ({ path }) => <span class="mono">{path}</span>,
    sortBy: ({ order }) => order,
  },
  {
    label: "verdict",
    cell: ({ verdict }) => <VerdictChip verdict={verdict} />,
    sortBy: ({ verdict }) => -severity(verdict),
  },
  { label: "differing", numeric: true, cell: ({ mismatched }) => mismatched },
  {
    label: "by up to",
    numeric: true,
    cell: ({ gap }) => gap,
    sortBy: ({ gap, gapLog }) => (gap ? -gapLog : null),
  },
  {
    label: "digits",
    numeric: true,
    cell: ({ digits }) => digits,
    sortBy: ({ digits }) => (digits ? Number(digits.replace("all", "Infinity")) : null),
  },
];
const PARTNER: Column<Item> = {
  label: "in b",
  cell: ({ partner }) => <span class="mono">{partner}</span>,
};
const CLOSER: Column<Item> = { label: "closer", cell: ({ closer }) => closer };
const WHY: Column<Item> = {
  label: "why",
  cell: ({ headline }) => <span title={headline}>{headline}</span>,
};

export function Containers({ data, source }: ViewProps<ContainersData>) {
  const [open, setOpen] = useState(data.opened ? data.items[0] : undefined);
  const [hasPicked, setHasPicked] = useState(false);
  const [wantsAll, setWantsAll] = useState(false);
  const all = useRequest<{ items: Item[] }>(source, "items", wantsAll ? {} : undefined);
  const items = all.value?.items ?? data.items;
  const columns = useMemo(
    () => [
      ...COLUMNS.slice(0, 1),
      ...(items.some(({ partner }) => partner) ? [PARTNER] : []),
      ...COLUMNS.slice(1),
      ...(items.some(({ closer }) => closer) ? [CLOSER] : []),
      WHY,
    ],
    [items],
  );
  const saved = open?.order === data.items[0]?.order ? data.opened : null;
  const pick = (item: Item) => {
    setOpen(item.order === open?.order ? undefined : item);
    setHasPicked(true);
    source.select({ path: item.path });
  };

  return (
    <div class="comparison stack">
      <VerdictBanner verdict={data.verdict}>
        <Figures text={data.headline} />
      </VerdictBanner>
      {data.evidence.map((sentence) => (
        <p key={sentence}>
          <Figures text={sentence} />
        </p>
      ))}
      {items.length > 0 && (
        <div class="items">
          <Table
            label="Items, the worst first"
            columns={columns}
            rows={items}
            onPick={pick}
            onSort={() => setWantsAll(items.length < data.total || wantsAll)}
            isPicked={({ order }) => order === open?.order}
          />
        </div>
      )}
      {items.length < data.total && (
        <div class="row muted">
          The worst {count(items.length)} of {count(data.total)} items.
          {wantsAll && <Pending answer={all} />}
          {!wantsAll && (
            <button type="button" onClick={() => setWantsAll(true)}>
              Show all
            </button>
          )}
        </div>
      )}
      {open && (
        <section class="stack opened">
          <Child
            source={source}
            name={open.path}
            data={saved ?? undefined}
            reveal={hasPicked}
            title={<h4 class="mono">{open.path}</h4>}
          />
        </section>
      )}
    </div>
  );
}
