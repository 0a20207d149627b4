import { px } from "../../components/pixels";
import { plural } from "../../formats/words";
import { Icon, IconButton } from "./icons";
import type { PanelState } from "./state";
import { type Item, keyOf, type Line, sharingText, sizeText } from "./tree";

const [INDENT, DEEPEST] = [10, 6];

/** Known without drawing, so that only the lines in sight need be drawn. */
export function heightOf({ item }: Line): number {
  return item.type ? 40 : item.lineage ? 73 : 56;
}

export function LineView(props: {
  line: Line;
  id: string;
  top: number;
  active: boolean;
  state: PanelState;
  onClick(event: MouseEvent): void;
}) {
  const { line, state } = props;
  const { item, unfolded } = line;
  const { operand, pin } = item;
  const side = state.chosen.findIndex((each) => keyOf(each) === item.key);
  const indent = INDENT * Math.min(item.depth, DEEPEST);
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the tree has the focus and the keys
    <div
      id={props.id}
      role="treeitem"
      class={`panel-line ${props.active ? "active" : ""} ${pin ? "pinned" : ""}`}
      style={px({ top: props.top, height: heightOf(line), paddingLeft: 6 + indent })}
      aria-label={operand.name}
      aria-level={item.depth + 1}
      aria-expanded={unfolded}
      aria-selected={side >= 0}
      onClick={props.onClick}
    >
      <input
        type="checkbox"
        tabIndex={-1}
        checked={side >= 0}
        aria-label={`Choose ${operand.name}`}
        title="Choose two to compare them"
        onChange={() => state.toggle(operand)}
      />
      <div class="panel-facts">
        <div>
          {unfolded !== undefined && <Icon name="fold" />}
          {pin && <Icon name="pin" />}
          {pin && <span class="whole">#{pin.number}</span>}
          <b class="mono" title={operand.name}>
            {item.label}
          </b>
          {state.chosen.length === 2 && side >= 0 && <span class="panel-side">{"ab"[side]}</span>}
          <Sharing item={item} />
          <span class="spacer" />
          {"path" in operand ? (
            <IconButton
              icon="pin"
              label={`Pin a copy of ${operand.name}`}
              tabIndex={-1}
              onClick={() => state.pin(operand.path)}
            />
          ) : (
            <IconButton
              icon="close"
              label={`Drop ${operand.name}`}
              tabIndex={-1}
              onClick={() => state.unpin(item.key)}
            />
          )}
          <span class="muted whole">{sizeText(item.bytes)}</span>
        </div>
        {item.type ? !pin && <Holding item={item} /> : <Kind item={item} />}
        {pin ? (
          <div>
            <span class="muted">
              after [{pin.cell}]{pin.type && `, ${pin.type}`}
            </span>
            <span class="spacer" />
            <button
              type="button"
              class="link whole"
              tabIndex={-1}
              onClick={() => state.compareWithNow(pin)}
            >
              Compare with now
            </button>
          </div>
        ) : (
          !item.type && <Place item={item} />
        )}
        {item.lineage && <History lineage={item.lineage} />}
      </div>
    </div>
  );
}

function Sharing({ item }: { item: Item }) {
  if (!item.group && !item.mayShare) return null;
  const unsettled = "Whether it shares memory was too hard to settle quickly. Open it to find out.";
  return (
    <span
      class="panel-badge warn whole"
      title={item.group ? sharingText(item, item.group) : unsettled}
    >
      {item.group ? "shared" : "may share"}
    </span>
  );
}

function Holding({ item }: { item: Item }) {
  const text = `${item.partial ? "at least " : ""}${plural(item.arrays, "array")} · ${item.type}`;
  const partial = "Only a part of it was looked through, to keep the list quick.";
  return (
    <div>
      <span class="muted" title={item.partial ? partial : text}>
        {text}
      </span>
    </div>
  );
}

function History({ lineage }: { lineage: NonNullable<Item["lineage"]> }) {
  const loss = lineage.lossy ? ", which lost something" : "";
  const title = `Recorded: ${lineage.label}${loss}. Open the array to see each step.`;
  return (
    <div>
      <span class={`panel-badge ${lineage.lossy ? "warn" : ""}`} title={title}>
        {lineage.label}
      </span>
    </div>
  );
}

function Kind({ item: { dtype, shape, library, device } }: { item: Item }) {
  return (
    <div>
      <span title={dtype}>{dtype}</span>
      <span title={`shape ${shape}`}>{shape}</span>
      <span class="spacer" />
      <span class="muted yielding" title={`${library} on ${device}`}>
        {library} · {device}
      </span>
    </div>
  );
}

function Place({ item: { address, strides, unreadable } }: { item: Item }) {
  return (
    <div class="muted panel-place">
      {unreadable && <span title={unreadable}>no values</span>}
      {address && (
        <span class="mono whole" title={`data_ptr ${address}: the address of the first element.`}>
          {address}
        </span>
      )}
      {strides && (
        <span title={`One step along each axis moves ${strides} bytes through memory.`}>
          strides {strides} B
        </span>
      )}
    </div>
  );
}
