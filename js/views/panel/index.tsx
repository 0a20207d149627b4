// The side panel, and the tab that a view is popped out into.

import "./panel.css";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useReducer } from "preact/hooks";
import { Note, Pending } from "../../components/note";
import type { Link, Operand } from "./data";
import { IconButton } from "./icons";
import { List } from "./list";
import { Shown } from "./shown";
import type { PanelState } from "./state";
import { Notice, StatusNotice } from "./status";
import { keyOf, ORDERS, type Order, pinned, type Tree } from "./tree";

const TRACKING =
  "Record each change of dtype or device in the cells that run from now on. It slows those cells.";

interface PanelProps {
  state: PanelState;
  visible: boolean;
  popOut(link: Link, operands: Operand[]): void;
}

export function titleOf(operands: Operand[]): string {
  return operands.map((operand) => operand.name).join(" vs ") || "Memory map";
}

function useChanges(of: { subscribe(listener: () => void): () => void }): void {
  const [, redraw] = useReducer((n: number, _: undefined) => n + 1, 0);
  useLayoutEffect(() => of.subscribe(() => redraw(undefined)), [of]);
}

export function NoSession() {
  return <Notice title="No notebook or console">Open one to see its arrays here.</Notice>;
}

export function Panel(props: PanelProps) {
  const { state, visible } = props;
  const { link, tree } = state;
  useChanges(state);
  useLayoutEffect(() => (visible ? state.show() : undefined), [state, visible]);
  return (
    <div class="panel">
      <header class="panel-bar">
        <b title={link.name}>{link.name}</b>
        <span class="spacer" />
        {tree && (
          <label class="whole" title={TRACKING}>
            <input
              type="checkbox"
              role="switch"
              checked={state.tracking}
              aria-checked={state.tracking}
              onChange={(event) => state.track(event.currentTarget.checked)}
            />
            Track lineage
          </label>
        )}
      </header>
      {state.problem && (
        <Note tone="bad">
          {state.problem}{" "}
          <button type="button" class="link" onClick={() => state.set({ problem: undefined })}>
            Dismiss
          </button>
        </Note>
      )}
      {tree ? <Ready {...props} tree={tree} /> : <StatusNotice status={link.status} />}
      {tree && <Foot state={state} tree={tree} />}
    </div>
  );
}

function Foot({ state, tree: { dropped } }: { state: PanelState; tree: Tree }) {
  const [copy] = state.copying.values();
  const names = [...state.copying.keys()].join(", ");
  if (copy?.done) {
    return (
      <div class="panel-foot">
        Pinning {names}
        <Pending answer={{ progress: copy.done }} onStop={copy.stop} />
      </div>
    );
  }
  if (state.link.running || state.late) {
    return <Busy running={state.link.running}>{names && ` ${names} will be pinned.`}</Busy>;
  }
  if (!dropped[0]) return null;
  return (
    <p class="panel-foot" role="status">
      Dropped {dropped[1] ? `${dropped.length} pins` : pinned(dropped[0]).name}.{" "}
      <button type="button" class="link" onClick={() => state.restorePins()}>
        Undo
      </button>
    </p>
  );
}

function Busy({ running, children }: { running: boolean; children?: ComponentChildren }) {
  return (
    <p class="panel-foot panel-busy muted" role="status">
      The kernel {running ? "is busy" : "has not answered yet"}. This shows how things were before.
      {children}
    </p>
  );
}

function Ready(props: PanelProps & { tree: Tree }) {
  const { state, tree, visible, popOut } = props;
  const isMap = state.tab === "Memory";
  return (
    <>
      <div class="panel-bar panel-tabs">
        <div class="tabs" role="tablist">
          {(["Arrays", "Memory"] as const).map((tab) => (
            <button
              key={tab}
              type="button"
              role="tab"
              aria-selected={tab === state.tab}
              onClick={() => state.set({ tab })}
            >
              {tab}
            </button>
          ))}
        </div>
        <span class="spacer" />
        {isMap && (
          <IconButton icon="out" label="Open in a tab" onClick={() => popOut(state.link, [])} />
        )}
        <IconButton icon="refresh" label="Refresh" onClick={() => state.refreshAll()} />
      </div>
      {!isMap && <Arrays {...props} />}
      {isMap && (
        <div class="panel-view">
          {tree.variables.length ? (
            <Shown link={state.link} operands={[]} visible={visible} refreshes={state.refreshes} />
          ) : (
            <Notice title="No arrays yet" />
          )}
        </div>
      )}
    </>
  );
}

function Arrays({ state, tree, visible, popOut }: PanelProps & { tree: Tree }) {
  const { chosen, link } = state;
  const [only] = chosen.length === 1 ? chosen : [];
  return (
    <>
      <div class="panel-bar">
        <input
          type="search"
          aria-label="Filter"
          placeholder="Filter"
          title='By name, dtype, shape, library or device, or "shared" or "lossy"'
          value={state.filter}
          onInput={(event) => state.set({ filter: event.currentTarget.value, folded: new Set() })}
        />
        <select
          aria-label="Sort"
          value={state.order}
          onChange={(event) => state.set({ order: event.currentTarget.value as Order })}
        >
          {Object.keys(ORDERS).map((order) => (
            <option key={order} value={order}>
              {order === "defined" ? "as defined" : `by ${order}`}
            </option>
          ))}
        </select>
      </div>
      <List state={state} tree={tree} />
      {chosen.length > 0 && (
        <section class="panel-opened" aria-label={titleOf(chosen)}>
          <header class="panel-bar">
            <span class="muted">{only ? "Tick another to compare" : "Comparison"}</span>
            <span class="spacer" />
            {only && "path" in only && (
              <IconButton icon="pin" label="Pin a copy" onClick={() => state.pin(only.path)} />
            )}
            <IconButton icon="out" label="Open in a tab" onClick={() => popOut(link, chosen)} />
            <IconButton icon="close" label="Close" onClick={() => state.set({ chosen: [] })} />
          </header>
          <div class="panel-view">
            <Shown
              key={`${chosen.map(keyOf)} ${state.choices}`}
              link={link}
              operands={chosen}
              visible={visible}
              refreshes={state.refreshes}
            />
          </div>
        </section>
      )}
    </>
  );
}

export function PoppedOut(props: { link: Link; operands: Operand[]; visible: boolean }) {
  const { link, visible } = props;
  useChanges(link);
  useEffect(() => (visible ? link.want() : undefined), [link, visible]);
  return (
    <>
      <div class="panel-view panel-popped">
        {link.status.is === "ready" ? <Shown {...props} /> : <StatusNotice status={link.status} />}
      </div>
      {link.running && <Busy running />}
    </>
  );
}
