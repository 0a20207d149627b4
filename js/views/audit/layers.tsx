import "./layers.css";
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { brief, ErrorChart } from "../../components/errorchart";
import { px } from "../../components/pixels";
import { type Column, Table } from "../../components/table";
import { Choice } from "../../components/tabs";
import { figure } from "../../formats/words";
import type { LayerRow, Step } from "./data";
import { ancestors, type Branch, firstUnfolded, linesOf, OUTSIDE, treeOf } from "./tree";

const PASSES = ["forward", "backward"] as const;
const GRADIENTS = "Each error is that of the worst element, but a gradient is judged as a whole.";
const NEAR = 4; // powers of two from an end of the range

interface LayersProps {
  rows: LayerRow[];
  culprit?: Step;
  /** What is said of the chosen step. */
  detail: ComponentChildren;
  onPick(step: number): void;
  onSort(): void;
}

export function Layers(props: LayersProps) {
  const { culprit } = props;
  const passes = PASSES.filter((pass) => props.rows.some((row) => passOf(row) === pass));
  const [pass, setPass] = useState(passOf(culprit ?? props.rows[0]));
  const rows = useMemo(() => props.rows.filter((row) => passOf(row) === pass), [props.rows, pass]);
  const tree = useMemo(() => treeOf(rows), [rows]);
  const [picked, setPicked] = useState(culprit?.layer);
  const [unfolded, setUnfolded] = useState(
    () => new Set([...firstUnfolded(tree), ...ancestors(picked ?? "")]),
  );
  const [isSorted, setSorted] = useState(false);

  const pick = (row: LayerRow) => {
    setPicked(row.name);
    setUnfolded(new Set([...unfolded, ...ancestors(row.name)]));
    props.onPick(row.step);
  };
  const fold = (name: string) => {
    const next = new Set(unfolded);
    if (!next.delete(name)) next.add(name);
    setUnfolded(next);
  };
  const name: Column<Branch> = {
    label: "layer",
    cell: (row) => (
      <span class="layer" style={px({ paddingLeft: 12 * row.depth })}>
        {row.children.length ? (
          <button
            type="button"
            class="link fold"
            aria-label={`Unfold ${row.name}`}
            aria-expanded={unfolded.has(row.name)}
            onClick={() => fold(row.name)}
          />
        ) : (
          <span class="fold" />
        )}
        <button type="button" class="link" title={row.name} onClick={() => pick(row)}>
          {row.label}
        </button>
      </span>
    ),
  };
  // A sort ranks every layer by its own steps, however deep it lies.
  const lines = isSorted
    ? rows.map((row) => ({ ...row, label: row.name || OUTSIDE, depth: 0, children: [] }))
    : linesOf(tree, unfolded);
  const inOrder = rows.toSorted((a, b) => a.last - b.last);
  const idOf = (layer?: string) => rows.find((row) => row.name === layer)?.last ?? null;

  return (
    <>
      {passes.length > 1 && (
        <div class="row">
          <Choice label="Pass" options={passes} value={pass} onChange={setPass} />
          <span class="muted">
            {pass === "backward" ? GRADIENTS : "Each error is that of the worst element."}
          </span>
        </div>
      )}
      <ErrorChart
        label="Error by layer"
        points={inOrder.map((row) => ({
          id: row.last,
          label: row.name || OUTSIDE,
          layer: row.name,
          line: row.soFar,
          cross: row.added,
        }))}
        legend={{ line: "error so far", cross: "added by the layer", marked: "culprit" }}
        marked={culprit && passOf(culprit) === pass ? idOf(culprit.layer) : null}
        picked={idOf(picked)}
        onPick={(id) => inOrder.filter((row) => row.last === id).forEach(pick)}
      />
      <div class="beside">
        <Table
          label="Layers"
          rows={lines}
          columns={[name, ...FIGURES]}
          isPicked={(row) => row.name === picked}
          onSort={(sorted) => {
            setSorted(sorted);
            props.onSort();
          }}
        />
        {props.detail}
      </div>
    </>
  );
}

function passOf(step?: { backward: boolean }): (typeof PASSES)[number] {
  return step?.backward ? "backward" : "forward";
}

function error(label: string, key: "added" | "soFar"): Column<Branch> {
  return {
    label,
    numeric: true,
    largestFirst: true,
    cell: (row) => (row[key] === null ? "?" : brief(row[key])),
    sortBy: (row) => row[key],
  };
}

const FIGURES: Column<Branch>[] = [
  error("added", "added"),
  error("so far", "soFar"),
  {
    label: "peak",
    numeric: true,
    largestFirst: true,
    cell: ({ peak }) => peak > 0 && figure(peak, 2),
    sortBy: ({ peak }) => peak,
  },
  {
    label: "nearest limit",
    cell: ({ limit }) => limit && <Room limit={limit} />,
    sortBy: ({ limit }) => limit?.[0],
  },
];

function Room({ limit: [room, isTop, dtype] }: { limit: NonNullable<LayerRow["limit"]> }) {
  const times = Math.abs(room) < 1000 ? figure(2 ** Math.abs(room), 2) : "over 1e+300";
  const side = isTop === room >= 0 ? "below" : "above";
  return (
    <span class={`room ${room < 0 ? "bad" : room < NEAR ? "warn" : "muted"}`}>
      {times}× {side} {dtype}'s {isTop ? "largest" : "least normal"}
    </span>
  );
}
