import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { px } from "../../components/pixels";
import { heightOf, LineView } from "./line";
import type { PanelState } from "./state";
import { Notice } from "./status";
import { type Item, keyOf, type Line, linesOf, type Tree } from "./tree";

const MARGIN = 300; // pixels drawn beyond the edges, so that scrolling shows no gap
const MOVES: Record<string, number> = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 8,
  PageUp: -8,
  End: Number.POSITIVE_INFINITY,
  Home: Number.NEGATIVE_INFINITY,
};

export function List({ state, tree }: { state: PanelState; tree: Tree }) {
  const { filter, order } = state;
  const toggled = state[togglesOf(state)];
  const lines = useMemo(
    () => linesOf(tree, filter, order, toggled),
    [tree, filter, order, toggled],
  );
  if (!tree.byKey.size) {
    return <Notice title="No arrays yet">They appear here when a cell has made some.</Notice>;
  }
  if (!lines.length) return <Notice title="Nothing matches the filter" />;
  return <Lines state={state} lines={lines} />;
}

function togglesOf({ filter }: PanelState) {
  return filter.trim() ? "folded" : "unfolded";
}

/** A component of its own, so that how far it was scrolled ends with its element. */
function Lines({ state, lines }: { state: PanelState; lines: Line[] }) {
  const { filter, order } = state;
  const toggles = togglesOf(state);
  const tops = useMemo(() => {
    let top = 0;
    return [0, ...lines.map((line) => (top += heightOf(line)))];
  }, [lines]);
  const element = useRef<HTMLDivElement>(null);
  const [scroll, setScroll] = useState(0);
  const [cursor, setCursor] = useState<string>();
  const at = lines.findIndex((line) => line.item.key === cursor);
  const isOpen = state.chosen.length > 0;

  // Also when a view opens under the list, and takes the room in which the line was.
  useLayoutEffect(() => {
    element.current?.querySelector(".active")?.scrollIntoView({ block: "nearest" });
  }, [cursor, isOpen]);
  useLayoutEffect(() => element.current?.scrollTo(0, 0), [filter, order]);

  const fold = ({ key }: Item) => {
    const next = new Set(state[toggles]);
    if (!next.delete(key)) next.add(key);
    state.set({ [toggles]: next });
  };
  const open = (item: Item) => state.choose([item.operand]);
  const click = (item: Item, event: MouseEvent) => {
    setCursor(item.key);
    element.current?.focus({ preventScroll: true });
    if ((event.target as Element).closest("button, input")) return;
    if (event.ctrlKey || event.metaKey || event.shiftKey) state.toggle(item.operand);
    else if (item.children.length) fold(item);
    else open(item);
  };
  const press = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    const { item, unfolded } = lines[at] ?? {};
    const move = key === "ArrowRight" && unfolded ? 1 : MOVES[key];
    if (move) setCursor(lines[Math.max(0, Math.min(lines.length - 1, at + move))]?.item.key);
    else if (key === "Escape") state.set({ chosen: [] });
    else if (!item) return;
    else if (key === (unfolded ? "ArrowLeft" : "ArrowRight") && unfolded !== undefined) fold(item);
    else if (key === "ArrowLeft") setCursor((item.parent ?? item).key);
    else if (key === "Enter") open(item);
    else if (key === " ") state.toggle(item.operand);
    else if (key === "p" && "path" in item.operand) state.pin(item.operand.path);
    else if (key === "c" && item.pin) state.compareWithNow(item.pin);
    else if ((key === "Delete" || key === "Backspace") && item.pin)
      state.unpin(keyOf(item.operand));
    else return;
    event.preventDefault();
  };

  const [first, last] = [scroll - MARGIN, scroll + innerHeight + MARGIN];
  return (
    <div
      ref={element}
      class="panel-list"
      role="tree"
      tabIndex={0}
      aria-label="Arrays"
      aria-multiselectable
      aria-activedescendant={at < 0 ? undefined : `line-${at}`}
      onScroll={(event) => setScroll(event.currentTarget.scrollTop)}
      onKeyDown={press}
    >
      <div style={px({ height: tops.at(-1) ?? 0 })} />
      {lines.flatMap((line, i) => {
        const top = tops[i] ?? 0;
        if (i !== at && (top < first || top > last)) return [];
        return (
          <LineView
            key={line.item.key}
            id={`line-${i}`}
            line={line}
            top={top}
            active={i === at}
            state={state}
            onClick={(event) => click(line.item, event)}
          />
        );
      })}
    </div>
  );
}
