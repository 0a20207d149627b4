import { type ComponentChildren, Fragment } from "preact";
import { useRequest } from "../../components/hooks";
import { subscript } from "../../formats/words";
import { Fields, Neighbour } from "./bits";
import type { Cell } from "./cells";
import type { CopyTarget } from "./copy";
import type { ArrayData, FreshArray, Index } from "./data";
import type { Slice } from "./slice";

interface ElementProps {
  fresh: FreshArray;
  slice: Slice;
  cell: Cell | undefined;
  onCopy(what: CopyTarget): void;
}

type Fact = [label: string, value: ComponentChildren];

export function Element({ fresh, slice, cell, onCopy }: ElementProps) {
  const { data, source } = fresh;
  const { index } = slice;
  const ask = cell && !cell.masked ? { index } : undefined;
  const more = useRequest<{ readings: Record<string, string> }>(source, "element", ask);
  const readings = Object.entries(more.value?.readings ?? {});
  const facts: Fact[] = [
    ...(cell ? describe(cell, data) : []),
    ...address(data, index, cell),
    ...readings.map(([label, text]): Fact => [label, <pre key={label}>{text}</pre>]),
  ];
  const targets: CopyTarget[] = ["value", "index"];
  if (index.length) targets.push(slice.anchor ? "block" : "slice");
  return (
    <>
      <div class="row">
        <b class="mono">{subscript(index)}</b>
        <span class="muted copy">Copy as Python:</span>
        {targets.map((what) => (
          <button
            key={what}
            type="button"
            aria-label={`Copy the ${what}`}
            onClick={() => onCopy(what)}
          >
            {what}
          </button>
        ))}
      </div>
      <dl class="facts">
        {facts.map(([label, value]) => (
          <Fragment key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
      </dl>
    </>
  );
}

function describe(cell: Cell, { format }: ArrayData): Fact[] {
  if (cell.masked) return [["value", "This position is masked, so it has no value."]];
  const code = (text: string) => <code class="long">{text}</code>;
  if (!format || !cell.bits) return [["value", code(cell.text("shortest"))]];
  const facts = (["shortest", "exact", "hex"] as const).map(
    (notation): Fact => [notation, code(cell.text(notation))],
  );
  const { encoding } = format;
  if (!encoding) return [...facts, ["bits", code(cell.text("bits"))]];
  for (const [i, bits] of cell.bits.entries()) {
    const of = format.parts === 1 ? "" : i ? " (imag)" : " (real)";
    const part = { bits, format, encoding };
    facts.push(
      [`bits${of}`, <Fields key="bits" {...part} />],
      [`next up${of}`, <Neighbour key="up" {...part} direction={1n} />],
      [`next down${of}`, <Neighbour key="down" {...part} direction={-1n} />],
    );
  }
  return facts;
}

function address({ address, strides }: ArrayData, index: Index, cell?: Cell): Fact[] {
  if (cell?.unstored) return [["address", "None: this zero is not stored."]];
  if (!strides || (!address && !index.length)) return [];
  const steps = index.map((i, axis) => [i, strides[axis] ?? 0] as const);
  const offset = steps.reduce((sum, [i, stride]) => sum + BigInt(i) * BigInt(stride), 0n);
  const terms = steps
    .map(([i, stride]) => ` + ${i}×${stride < 0 ? `(${stride})` : stride}`)
    .join("");
  if (!address)
    return [["address", <code key="sum">{`first element${terms} = ${offset} bytes on`}</code>]];
  return [
    [
      "address",
      <code key="sum">
        0x{(BigInt(address) + offset).toString(16)}
        {terms && <span class="muted">{` = ${address}${terms} bytes`}</span>}
      </code>,
    ],
  ];
}
