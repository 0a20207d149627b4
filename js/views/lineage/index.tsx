import "./lineage.css";
import { useState } from "preact/hooks";
import { Note } from "../../components/note";
import { count, plural } from "../../formats/words";
import type { ViewProps } from "../../protocol";

// What results/lineage/result.py sends.
export interface History {
  name: string | null;
  label: string;
  /** The label's dtypes, where it is a whole chain of them. */
  links: { dtype: string; lossy: boolean }[] | null;
  lossy: boolean;
  inferred: boolean;
  headline: string;
  rows: Row[];
  notes: string[];
}

interface Row {
  change: string;
  where: string;
  source: string;
  reason: string;
  loss: string;
  lossy: boolean;
  implicit: boolean;
  count: number;
}

interface LineageData {
  kind: "lineage";
  items: History[];
  more: number;
}

export function LineageView({ data }: ViewProps<LineageData>) {
  const { items, more } = data;
  const [open, setOpen] = useState(items.length === 1 ? 0 : -1);
  if (!items.length) return <Note tone="quiet">There are no arrays in it.</Note>;
  return (
    <>
      {items.map((history, at) => (
        <div class="stack" key={history.name}>
          <div class="row">
            {history.name && <b class="mono">{history.name}</b>}
            <LineageBadge
              history={history}
              open={open === at}
              onToggle={() => setOpen(open === at ? -1 : at)}
            />
          </div>
          {open === at && <Chain history={history} />}
        </div>
      ))}
      {more > 0 && <p class="muted">And {plural(more, "more array")}.</p>}
    </>
  );
}

export function LineageBadge(props: { history: History; open: boolean; onToggle(): void }) {
  const { label, links, lossy, inferred, headline } = props.history;
  return (
    <button
      type="button"
      class={`badge lineage ${lossy ? "warn" : ""} ${inferred ? "inferred" : ""}`}
      title={headline}
      aria-expanded={props.open}
      onClick={props.onToggle}
    >
      {links
        ? links.map((link, at) => (
            <span key={at} class={link.lossy ? "lossy" : ""}>
              {at ? " → " : ""}
              {link.lossy ? <u>{link.dtype}</u> : link.dtype}
            </span>
          ))
        : label}
    </button>
  );
}

export function Chain({ history }: { history: History }) {
  return (
    <section class="chain stack" aria-label="Lineage">
      <p>{history.headline}</p>
      {history.rows.length > 0 && (
        <ol>
          {history.rows.map((row, at) => (
            <li key={at} class={row.lossy ? "lossy" : ""}>
              <div class="row">
                <b class="mono">{row.change}</b>
                {row.count > 1 && <span class="tag">{count(row.count)} times</span>}
                {row.implicit && <span class="tag">implicit</span>}
                {row.loss && <span class={row.lossy ? "loss" : "muted"}>{row.loss}</span>}
              </div>
              {row.where && (
                <div class="row">
                  {row.source && <code class="written">{row.source}</code>}
                  <span class="muted">{row.where}</span>
                </div>
              )}
              <p class="muted">
                {row.reason
                  .split("`")
                  .map((part, i) => (i % 2 ? <code key={i}>{part}</code> : part))}
              </p>
            </li>
          ))}
        </ol>
      )}
      {history.notes.map((note) => (
        <Note key={note} tone="quiet">
          {note}
        </Note>
      ))}
    </section>
  );
}
