import "./memory.css";
import { useState } from "preact/hooks";
import { Following, type Fresh } from "../../components/fresh";
import { useRequest } from "../../components/hooks";
import { Pending } from "../../components/note";
import { Badge, Tip } from "../../components/tip";
import { Opened } from "../../components/view";
import type { Standing } from "../../components/watch";
import { count } from "../../formats/words";
import type { DataSource, ViewProps } from "../../protocol";

interface Lane {
  key: string;
  name: string;
  what: string;
  bytes: Placement | null;
}

/** Where an array lies in a buffer. `starts` and `length` are shares of the buffer. */
interface Placement {
  touched: string;
  span: string;
  starts: number[];
  length: number;
  solid: boolean;
  shares: string;
  unsafe: boolean;
  /** Where it starts in its period, and its share of that. Format 1 lacks this and the next. */
  stripes?: [number, number] | null;
  /** Those that reach into its span, and have no byte in common with it. */
  apart?: string;
}

interface Buffer {
  title: string;
  address: string | null;
  wasteful: boolean;
  lanes: Lane[];
}

export interface MemoryData extends Standing {
  kind: "memory";
  headline: string;
  findings: string[];
  buffers: Buffer[];
  total: number;
}

const PAGE = 200;

export function MemoryView(props: ViewProps<MemoryData>) {
  return (
    <Following {...props} what="The memory map" tone="quiet">
      {(fresh) => <Buffers fresh={fresh} parent={props.source} />}
    </Following>
  );
}

function Buffers({ fresh, parent }: { fresh: Fresh<MemoryData>; parent: DataSource }) {
  const { data, source } = fresh;
  const [most, setMost] = useState<number>();
  const [opened, setOpened] = useState<string>();
  const more = useRequest<{ buffers: Buffer[] }>(source, "lanes", most ? { most } : undefined);
  const buffers = more.value?.buffers ?? data.buffers;
  const shown = buffers.reduce((sum, buffer) => sum + buffer.lanes.length, 0);
  const open = (key: string) => {
    setOpened(key === opened ? undefined : key);
    parent.select(key === opened ? {} : { path: key });
  };
  return (
    <>
      <p>
        <b>{data.headline}</b>
      </p>
      {data.findings.length > 0 && (
        <ul class="findings">
          {data.findings.map((finding) => (
            <li key={finding}>{finding}</li>
          ))}
        </ul>
      )}
      <div class="buffers">
        {buffers.map((buffer, i) => (
          <section key={i}>
            <header class="row muted">
              {buffer.title}
              {buffer.address && <code>{buffer.address}</code>}
              {buffer.wasteful && (
                <Badge
                  label="mostly unused"
                  explanation="These arrays keep the whole buffer alive, and touch little of it."
                  warning
                />
              )}
            </header>
            {buffer.lanes.map((lane, j) => (
              <LaneRow
                key={j}
                lane={lane}
                picked={lane.key === opened}
                onOpen={() => open(lane.key)}
              />
            ))}
          </section>
        ))}
      </div>
      {most && !more.value && <Pending answer={more} />}
      {shown < data.total && (
        <div class="row">
          <button type="button" onClick={() => setMost(shown + PAGE)}>
            Show more ({count(data.total - shown)} left)
          </button>
        </div>
      )}
      <Opened source={parent} name={opened} />
    </>
  );
}

function LaneRow({ lane, picked, onOpen }: { lane: Lane; picked: boolean; onOpen(): void }) {
  const { bytes } = lane;
  return (
    <div class={picked ? "lane picked" : "lane"}>
      <button type="button" class="link mono" onClick={onOpen}>
        {lane.name}
      </button>
      {bytes ? <Bar name={lane.name} bytes={bytes} /> : <span />}
      <span class="row muted">
        {bytes ? `${lane.what}, ${bytes.touched}` : lane.what}
        {bytes?.shares && (
          <Badge label="shared" explanation={`It shares memory with ${bytes.shares}.`} warning />
        )}
        {bytes?.apart && (
          <Badge
            label={`apart from ${bytes.apart}`}
            explanation={`It lies between the bytes of ${bytes.apart}, and has none in common.`}
          />
        )}
        {bytes?.unsafe && (
          <Badge
            label="overlaps itself"
            explanation="It is unsafe to write to: a write changes every index that leads to the same bytes."
            warning
          />
        )}
      </span>
    </div>
  );
}

function Bar({ name, bytes }: { name: string; bytes: Placement }) {
  const gaps = bytes.solid ? "" : ", with gaps too fine to draw to scale";
  const [phase, share] = bytes.stripes ?? [];
  const pattern = bytes.solid ? "" : share ? "striped" : "hatched";
  const width = `${100 * bytes.length}%`;
  return (
    <Tip text={`${name} touches ${bytes.touched}, within ${bytes.span}${gaps}.`}>
      <span
        class={`bar ${pattern} ${bytes.shares ? "shared" : ""}`}
        style={{ "--phase": phase, "--share": share }}
        role="img"
        aria-label={bytes.span}
      >
        {bytes.starts.map((start, i) => (
          <i key={i} style={{ left: `min(${100 * start}%, 100% - 2px)`, width }} />
        ))}
      </span>
    </Tip>
  );
}
