// The tabs that describe the whole array.

import { useState } from "preact/hooks";
import { Whole } from "../../components/fresh";
import { Histogram } from "../../components/histogram";
import { Table } from "../../components/table";
import { Choice } from "../../components/tabs";
import { count, plural, share, subscript } from "../../formats/words";
import {
  type FitData,
  type FreshArray,
  type HistogramData,
  type Index,
  offer,
  type SparsityData,
} from "./data";

export function Distribution({ fresh }: { fresh: FreshArray }) {
  const [bins, setBins] = useState<"linear" | "by exponent">("linear");
  const [log, setLog] = useState(false);
  return (
    <>
      <div class="row controls">
        <Choice
          label="Bins"
          options={["linear", "by exponent"] as const}
          value={bins}
          onChange={setBins}
        />
        <label>
          <input type="checkbox" checked={log} onChange={() => setLog(!log)} />
          log counts
        </label>
        {(bins !== "linear" || fresh.data.format?.parts === 2) && (
          <span class="muted">of the magnitudes |x|</span>
        )}
      </div>
      <Whole<HistogramData>
        fresh={fresh}
        method="histogram"
        params={{ by_exponent: bins !== "linear" }}
        offer={offer(fresh.data, "Draw the histogram")}
      >
        {({ bars, ends }) =>
          bars.length ? (
            <Histogram
              label="Histogram of the finite values"
              bars={bars.map((bar) => ({ ...bar, count: Number(bar.count) }))}
              ends={ends}
              log={log}
            />
          ) : (
            <p class="muted">No value is finite.</p>
          )
        }
      </Whole>
    </>
  );
}

export function Fits({ fresh }: { fresh: FreshArray }) {
  const table = ({ fits, total }: FitData) => {
    const column = (label: string, key: "changed" | "overflow" | "flushed") => ({
      label,
      numeric: true,
      cell: (fit: FitData["fits"][number]) =>
        fit[key] ? (
          <span class={key === "overflow" ? "special" : ""}>
            {count(fit[key])}{" "}
            <span class="muted share">{share(Number(fit[key]), Number(total))}</span>
          </span>
        ) : (
          <span class="muted">
            0 <span class="share">{key === "changed" ? "fits" : ""}</span>
          </span>
        ),
    });
    return (
      <>
        <Table
          label="What a cast would do"
          rows={fits}
          columns={[
            {
              label: fresh.data.format?.parts === 2 ? "parts as" : "as",
              cell: (fit) => <code>{fit.dtype}</code>,
            },
            column("change", "changed"),
            column("overflow", "overflow"),
            column("flush to zero", "flushed"),
          ]}
        />
        <p class="muted">
          Of {plural(total, "value")}, rounded to the nearest float or truncated to an integer.
          Those that overflow or flush count as changed too.
        </p>
      </>
    );
  };
  return (
    <Whole<FitData> fresh={fresh} method="fit" offer={offer(fresh.data, "Try each dtype")}>
      {table}
    </Whole>
  );
}

export function Sparsity({ fresh, onPick }: { fresh: FreshArray; onPick(index: Index): void }) {
  return (
    <Whole<SparsityData>
      fresh={fresh}
      method="sparsity"
      offer={offer(fresh.data, "Go through the entries")}
    >
      {(found) => (
        <>
          <dl class="facts">
            <dt>stored</dt>
            <dd>{plural(found.stored, "entry", "entries")}</dd>
            <dt>non-zero</dt>
            <dd>
              {count(found.nonzero)} of {plural(found.size, "position")} (
              {share(found.nonzero, Number(found.size))})
            </dd>
            <dt>explicit zeros</dt>
            <dd>{count(found.explicit_zeros)}</dd>
            <dt>duplicates</dt>
            <dd>
              {count(found.duplicates)}
              {found.duplicates > 0 && <span class="muted"> (the grid shows their sums)</span>}
            </dd>
            <dt>blocks</dt>
            <dd>
              {found.block_shape ? `full blocks of ${found.block_shape.join(" × ")}` : "none found"}
            </dd>
            {found.bandwidth && (
              <>
                <dt>band</dt>
                <dd>
                  {plural(found.bandwidth[0], "diagonal")} below the main one,{" "}
                  {count(found.bandwidth[1])} above
                </dd>
              </>
            )}
          </dl>
          <Table
            label="Stored entries"
            rows={found.entries}
            onPick={(entry) => onPick(entry.index)}
            columns={[
              { label: "index", cell: (entry) => <code>{subscript(entry.index)}</code> },
              { label: "stored value", numeric: true, cell: (entry) => entry.text },
            ]}
          />
          {found.entries.length < found.stored && (
            <p class="muted">These are the first {count(found.entries.length)} entries.</p>
          )}
        </>
      )}
    </Whole>
  );
}

const KEYS = [
  ["← ↑ → ↓", "Move; with Shift, select a block; with Ctrl, go to the edge"],
  ["Enter", "Open the element"],
  ["[ ]", "The previous or the next plane"],
  ["1 2 3 4", "Shortest, exact, hex or bits"],
  ["m M", "Go to the minimum or the maximum"],
  ["n i", "Go to the next NaN or infinity"],
  ["Ctrl C", "Copy the value or the block as Python"],
  ["+ −", "Zoom the heatmap, as does Ctrl with the wheel"],
];

export function Keys() {
  return (
    <dl class="facts">
      {KEYS.flatMap(([keys, effect]) => [
        <dt key={keys} class="mono">
          {keys}
        </dt>,
        <dd key={effect}>{effect}</dd>,
      ])}
    </dl>
  );
}
