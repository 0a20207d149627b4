import { useState } from "preact/hooks";
import { MarkedDigits } from "../../components/digits";
import { type Column, Table } from "../../components/table";
import { Choice } from "../../components/tabs";
import { Tip } from "../../components/tip";
import { subscript } from "../../formats/words";
import type { ArraysData, Element } from "./data";

const NOTATIONS = ["short", "exact"] as const;

interface ElementsProps {
  title: string;
  tip?: string;
  data: ArraysData;
  elements: Element[];
  selected?: number[];
  /** Without this the one element is listed downwards, so that it fits beside the heatmap. */
  onPick?(index: number[]): void;
}

/** Elements side by side, each with the first digit that differs from the other side marked. */
export function Elements({ title, tip, data, elements, selected, onPick }: ElementsProps) {
  const [notation, setNotation] = useState<(typeof NOTATIONS)[number]>("short");
  const columns: Column<Element>[] = [
    { label: "index", cell: ({ index }) => <span class="mono">{subscript(index)}</span> },
    ...data.sides.map(({ name }, side) => ({
      label: name,
      numeric: true,
      cell: (element: Element) => {
        const texts = notation === "exact" ? element.exact : element.values;
        const isSpecial = data.heatmap && !element.gap;
        return (
          <MarkedDigits
            text={texts[side] ?? ""}
            against={isSpecial ? undefined : texts[1 - side]}
          />
        );
      },
    })),
  ];
  if (data.heatmap) columns.push({ label: "difference", numeric: true, cell: ({ gap }) => gap });
  if (data.steps) columns.push({ label: "ulps", numeric: true, cell: ({ steps }) => steps });
  return (
    <section class="stack elements">
      <div class="row">
        <h4>{tip ? <Tip text={tip}>{title}</Tip> : title}</h4>
        {data.steps && (
          <Choice label="Notation" options={NOTATIONS} value={notation} onChange={setNotation} />
        )}
      </div>
      {onPick ? (
        <Table
          label={title}
          columns={columns}
          rows={elements}
          onPick={({ index }) => onPick(index)}
          isPicked={({ index }) => String(index) === String(selected)}
        />
      ) : (
        <table class="upright" aria-label={title}>
          <tbody>
            {columns.map(({ label, cell }) => (
              <tr key={label}>
                <th scope="row">{label}</th>
                <td class="mono">{elements.map(cell)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </section>
  );
}
