import { useState } from "preact/hooks";
import { Answer } from "../../components/answer";
import { brief, ErrorChart } from "../../components/errorchart";
import { useReveal } from "../../components/hooks";
import { Table } from "../../components/table";
import { Tabs } from "../../components/tabs";
import { type Verdict, VerdictChip } from "../../components/verdict";
import { Child } from "../../components/view";
import { useWhole } from "../../components/whole";
import { WorstElements, type WorstRow } from "../../components/worst";
import type { ViewData, ViewProps } from "../../protocol";

/** A pair of layers, or an output. results/runs/result.py sends these. */
interface Row {
  index: number;
  a: string;
  b: string;
  kinds: [string, string];
  verdict: Verdict;
  gap: number | null;
  referenceGap: number | null;
  worst: WorstRow[];
  /** Why it has no gap. Format 1 lacks this and the next. */
  remark?: string;
  /** What it adds to the relative error, between two precisions. */
  added?: number;
}

interface RunsData extends ViewData {
  verdict: Verdict;
  lines: string[];
  rows: Row[];
  /** The layers that add the most error, of all the rows. */
  ranking?: Row[];
  rowCount: number;
  firstFault: number | null;
  /** Each side's audit, where it is small enough to be saved with the notebook. */
  audits: { a?: ViewData; b?: ViewData };
}

export function RunsView({ data: first, source }: ViewProps<RunsData>) {
  const [data, more] = useWhole(source, first);
  const [picked, setPicked] = useState(data.firstFault ?? data.rows.at(-1)?.index ?? null);
  const [picks, setPicks] = useState(0);
  const ranking = data.ranking ?? [];
  const find = (index: number | null) =>
    [...data.rows, ...ranking].find((each) => each.index === index);
  const pick = (index: number) => {
    setPicked(index);
    setPicks(picks + 1);
    const row = find(index);
    source.select({ name_a: row?.a || null, name_b: row?.b || null });
  };
  const row = find(picked);
  const revealed = useReveal<HTMLElement>(picks);
  const chosen = row && row.worst.length > 0 && (
    <section class="stack" aria-label="Chosen layer" ref={revealed}>
      <b>{title(row)}</b>
      <WorstElements rows={row.worst} names={["a", "b"]} />
    </section>
  );
  const gaps = () => (
    <>
      {data.rows.length > 2 && (
        <ErrorChart
          label="Gap by layer"
          points={data.rows.map((each) => ({
            id: each.index,
            label: title(each),
            layer: each.a || each.b,
            line: each.gap,
            cross: each.referenceGap,
          }))}
          legend={{ line: "gap as run", cross: "in high precision", marked: "first divergence" }}
          marked={data.firstFault}
          picked={picked}
          onPick={pick}
        />
      )}
      <div class="beside">
        <Rows rows={data.rows} picked={picked} onPick={pick} />
        {chosen}
      </div>
      {more(data.rows.length, data.rowCount, "rows")}
    </>
  );
  const added = () => (
    <div class="beside">
      <Rows rows={ranking} picked={picked} onPick={pick} />
      {ranking.some((each) => each.index === picked) && chosen}
    </div>
  );
  const audit = (side: "a" | "b") => ({
    label: `Audit of ${side}`,
    render: () => <Child source={source} name={side} data={data.audits[side]} />,
  });
  return (
    <>
      <Answer verdict={data.verdict} lines={data.lines} />
      <Tabs
        tabs={[
          { label: "Gaps", render: gaps },
          ...(ranking.length > 1 ? [{ label: "Most error added", render: added }] : []),
          audit("a"),
          audit("b"),
        ]}
      />
    </>
  );
}

function title(row: Row): string {
  const names = row.a === row.b ? row.a : `${row.a || "none"} against ${row.b || "none"}`;
  return `${row.kinds[0] === "output" ? "Output" : "Layer"} ${names}`;
}

function Rows(props: { rows: Row[]; picked: number | null; onPick(index: number): void }) {
  const name = (text: string, kind: string) => (
    <>
      {text || "–"} <span class="muted">{kind}</span>
    </>
  );
  return (
    <Table
      label="Layers and outputs"
      rows={props.rows}
      onPick={(row) => props.onPick(row.index)}
      isPicked={(row) => row.index === props.picked}
      columns={[
        { label: "a", cell: (row) => name(row.a, row.kinds[0]) },
        { label: "b", cell: (row) => name(row.b, row.kinds[1]) },
        {
          label: "verdict",
          cell: (row) => (
            <>
              <VerdictChip verdict={row.verdict} /> <span class="muted">{row.remark}</span>
            </>
          ),
        },
        ...(props.rows.some((row) => row.added)
          ? [{ label: "adds (RMS)", numeric: true, cell: (row: Row) => brief(row.added ?? null) }]
          : []),
        { label: "relative gap", numeric: true, cell: (row) => brief(row.gap) },
        { label: "in high precision", numeric: true, cell: (row) => brief(row.referenceGap) },
      ]}
    />
  );
}
