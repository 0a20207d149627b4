import "./array.css";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { toClipboard } from "../../components/clipboard";
import { Following } from "../../components/fresh";
import { useReveal, useSourceEvents } from "../../components/hooks";
import { Note, Pending } from "../../components/note";
import { type Tab, Tabs } from "../../components/tabs";
import { Badges } from "../../components/tip";
import { NOTATIONS, type Notation } from "../../formats/text";
import { Gone, type Params, type ViewProps } from "../../protocol";
import { Chain, LineageBadge } from "../lineage";
import { useCells } from "./cells";
import { Controls, stepTo } from "./controls";
import { type CopyTarget, pythonFor } from "./copy";
import type { ArrayData, FreshArray, Index } from "./data";
import { Element } from "./element";
import { Grid } from "./grid";
import { Overview } from "./overview";
import { Distribution, Fits, Keys, Sparsity } from "./panels";
import { goTo, positionOn, rangeOf, type Slice, whole } from "./slice";
import { StatsLine, type Target } from "./stats";

const JUMP_KEYS: Record<string, Target> = { m: "min", M: "max", n: "nan", i: "inf" };
const NOT_FOUND: Record<Target, string> = {
  min: "There is no finite value that could be the minimum.",
  max: "There is no finite value that could be the maximum.",
  nan: "There is no NaN.",
  inf: "There is no infinity.",
};

type Found = { index: Index | null; note?: string };

export function ArrayView(props: ViewProps<ArrayData>) {
  return (
    <Following {...props} what={props.data.name ?? "The array"}>
      {(fresh) => (
        <>
          <Heading data={fresh.data} />
          {fresh.data.empty ? (
            <Note tone="quiet">{fresh.data.empty}</Note>
          ) : (
            <Values key={String(fresh.data.shape)} fresh={fresh} />
          )}
        </>
      )}
    </Following>
  );
}

function Heading({ data: { name, badges, lineage } }: { data: ArrayData }) {
  const [open, setOpen] = useState(false);
  const plain = badges.filter((badge) => badge.label !== lineage?.label);
  return (
    <>
      <div class="row heading">
        {name && <b class="mono">{name}</b>}
        <Badges badges={plain.slice(0, 1)} />
        {lineage && <LineageBadge history={lineage} open={open} onToggle={() => setOpen(!open)} />}
        <Badges badges={plain.slice(1)} />
      </div>
      {lineage && open && <Chain history={lineage} />}
    </>
  );
}

function Values({ fresh }: { fresh: FreshArray }) {
  const { data, source } = fresh;
  const { shape, format } = data;
  const cells = useCells(fresh);
  const [slice, setSlice] = useState(() => whole(shape, data.axes));
  const [notation, setNotation] = useState<Notation>("shortest");
  const [cursor, setCursor] = useState(0); // counts its moves; 0 until there is one
  const [tab, setTab] = useState<string | null>(null);
  const [message, setMessage] = useState<ComponentChildren>();
  const said = useReveal<HTMLDivElement>(!!message);
  const search = useRef<AbortController>(undefined);
  // A jump may start from a link, or end in another plane and so in another grid.
  const grid = useRef<HTMLTableElement>(null);
  const [jumps, setJumps] = useState(0);
  useLayoutEffect(() => void (jumps && grid.current?.focus({ preventScroll: true })), [jumps]);
  useEffect(() => () => search.current?.abort(), []);

  const change = (next: Slice, showCursor = false, tell = true) => {
    setSlice(next);
    setMessage(undefined);
    if (!showCursor && !cursor) return;
    setCursor(cursor + 1);
    if (tell) source.select({ index: next.index });
  };
  const pick = (index: Index) => change(goTo(slice, index, shape), true);
  const fail = (error: Error) => setMessage(<Pending answer={{ error }} />);

  useSourceEvents(source, (event) => {
    const index = event.type === "selection" && event.selection.index;
    if (!Array.isArray(index) || index.length !== shape.length) return;
    if (
      shape.every(
        (length, axis) => Number.isInteger(index[axis]) && index[axis] >= 0 && index[axis] < length,
      )
    ) {
      change(goTo(slice, index, shape), true, false);
    }
  });

  const find = async (method: string, params: Params, missing = "") => {
    search.current?.abort();
    const stop = new AbortController();
    search.current = stop;
    const onProgress = (progress: number) =>
      setMessage(<Pending answer={{ progress }} onStop={() => stop.abort()} />);
    try {
      const options = { signal: stop.signal, onProgress };
      const { index, note } = await source.request<Found>(method, params, options);
      if (index) pick(index);
      if (note || !index) setMessage(<Note tone="quiet">{note ?? missing}</Note>);
    } catch (error) {
      if (stop.signal.aborted) setMessage(undefined);
      else fail(error as Error);
    }
  };
  const jump = async (what: Target) => {
    await find("locate", { what, after: cursor ? slice.index : null }, NOT_FOUND[what]);
    setJumps((n) => n + 1);
  };
  const copy = (what: CopyTarget) =>
    pythonFor(what, slice, fresh).then(async (code) => {
      const copied = await toClipboard(code);
      setMessage(
        <Note tone={copied ? "good" : "warn"}>
          {copied ? "Copied " : "The browser refused the clipboard, so copy this by hand: "}
          <code class="long">{copied && code.length > 160 ? `${code.slice(0, 160)}…` : code}</code>
        </Note>,
      );
    }, fail);
  const press = ({ key, ctrlKey, metaKey, altKey }: KeyboardEvent) => {
    const [target, chosen] = [JUMP_KEYS[key], NOTATIONS[Number(key) - 1]];
    const axis = shape.findLastIndex((_, a) => !slice.axes.includes(a) && rangeOf(slice, a)[1] > 1);
    if ((ctrlKey || metaKey) && !altKey) {
      if (key !== "c") return false;
      copy(slice.anchor ? "block" : "value");
    } else if (target && format) jump(target);
    else if (chosen) setNotation(chosen);
    else if ((key === "[" || key === "]") && axis >= 0) {
      change(stepTo(slice, axis, positionOn(slice, axis) + (key === "]" ? 1 : -1)));
    } else return false;
    return true;
  };

  const plane = JSON.stringify([slice.axes, slice.ranges]);
  const several = shape.some((length) => length > 1);
  const shared = { fresh, slice, cells, notation };
  const tabs: (Tab | false | null)[] = [
    {
      label: "Element",
      render: () => <Element {...shared} cell={cells.at(slice.index, slice)} onCopy={copy} />,
    },
    format &&
      several && {
        label: "Heatmap",
        render: () => (
          <Overview
            key={plane}
            {...shared}
            cursor={cursor > 0}
            onPick={pick}
            onFind={(params) => find("extreme", params, "No value is stored there.")}
          />
        ),
      },
    format && several && { label: "Histogram", render: () => <Distribution fresh={fresh} /> },
    data.castable && { label: "Would it fit?", render: () => <Fits fresh={fresh} /> },
    data.sparse && { label: "Sparsity", render: () => <Sparsity fresh={fresh} onPick={pick} /> },
    several && { label: "Keys", render: () => <Keys /> },
  ];

  return (
    <>
      <Controls
        data={data}
        slice={slice}
        notation={notation}
        onSlice={change}
        onNotation={setNotation}
      />
      <Grid
        key={plane}
        {...shared}
        align={format?.parts === 1 && format.kind === "float" && /shortest|exact/.test(notation)}
        cursor={cursor}
        onMove={(index, extend) =>
          change(
            { ...slice, index, anchor: extend ? (slice.anchor ?? slice.index) : undefined },
            true,
          )
        }
        onPick={() => setTab(tab ?? "Element")}
        onKey={press}
        keys={grid}
      />
      {cells.error && !(cells.error instanceof Gone) && !data.leftOut && (
        <Pending answer={{ error: cells.error }} />
      )}
      {format && several && <StatsLine fresh={fresh} onJump={jump} />}
      <Tabs tabs={tabs.filter((one) => !!one)} open={tab} onOpen={setTab} collapsible />
      {message && <div ref={said}>{message}</div>}
    </>
  );
}
