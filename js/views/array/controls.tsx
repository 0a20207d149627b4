import { useEffect, useState } from "preact/hooks";
import { Note } from "../../components/note";
import { Choice } from "../../components/tabs";
import { NOTATIONS, type Notation } from "../../formats/text";
import type { ArrayData, Axes } from "./data";
import { nth, parse, positionOn, rangeOf, type Slice, selection, spell } from "./slice";

interface ControlsProps {
  data: ArrayData;
  slice: Slice;
  notation: Notation;
  onSlice(slice: Slice, showCursor?: boolean): void;
  onNotation(notation: Notation): void;
}

export function Controls({ data, slice, notation, onSlice, onNotation }: ControlsProps) {
  const { shape } = data;
  const spelled = spell(...selection({ ...slice, anchor: undefined }), shape).join(", ");
  const [typed, setTyped] = useState<string>();
  const [problem, setProblem] = useState<string>();
  useEffect(() => {
    setTyped(undefined);
    setProblem(undefined);
  }, [slice]);
  const submit = (event: Event) => {
    event.preventDefault();
    try {
      const next = parse(typed ?? spelled, shape, slice, data.name ?? "");
      onSlice(next, next.axes === slice.axes && !/:|\.\.\./.test(typed ?? spelled));
    } catch (error) {
      setProblem((error as Error).message);
    }
  };
  const show = (side: 0 | 1, axis: number) => {
    const axes: Axes = [...slice.axes];
    if (axes[1 - side] === axis) axes[1 - side] = axes[side] ?? (axis ? axis - 1 : 1);
    axes[side] = axis;
    onSlice({ ...slice, axes, anchor: undefined });
  };
  const stepped = shape.flatMap((_, axis) =>
    slice.axes.includes(axis) || rangeOf(slice, axis)[1] < 2 ? [] : [axis],
  );

  return (
    <>
      <div class="row controls">
        {(data.format || Object.keys(data.window?.texts ?? {}).length > 1) && (
          <Choice label="Notation" options={NOTATIONS} value={notation} onChange={onNotation} />
        )}
        {shape.length > 0 && (
          <form class="mono" onSubmit={submit}>
            [
            <input
              type="text"
              aria-label="Slice or index"
              title="Type a slice such as 2, :, 10:20, or an index to jump to, and press Enter"
              size={Math.max((typed ?? spelled).length + 1, 12)}
              spellcheck={false}
              value={typed ?? spelled}
              onInput={(event) => setTyped(event.currentTarget.value)}
            />
            ]
          </form>
        )}
        {shape.length > 1 && (
          <span class="row">
            {(["rows", "columns"] as const).map((name, side) => (
              <label key={name} class="muted">
                {name}
                <select
                  aria-label={`Axis of the ${name}`}
                  value={slice.axes[side] ?? ""}
                  onChange={(event) => show(side ? 1 : 0, Number(event.currentTarget.value))}
                >
                  {shape.map((_, axis) => (
                    <option key={axis} value={axis}>
                      axis {axis}
                    </option>
                  ))}
                </select>
              </label>
            ))}
          </span>
        )}
      </div>
      {problem && <Note tone="bad">{problem}</Note>}
      {stepped.length > 0 && (
        <div class="row controls">
          {stepped.map((axis) => (
            <label key={axis} class="muted">
              axis {axis}
              <input
                type="range"
                aria-label={`Position on axis ${axis}`}
                max={rangeOf(slice, axis)[1] - 1}
                value={positionOn(slice, axis)}
                onInput={(event) => onSlice(stepTo(slice, axis, event.currentTarget.valueAsNumber))}
              />
              <output class="mono" style={{ minWidth: `${String(shape[axis]).length}ch` }}>
                {slice.index[axis]}
              </output>
            </label>
          ))}
        </div>
      )}
    </>
  );
}

/** Shows the plane at position `n` of an axis's range, or at its nearer end. */
export function stepTo(slice: Slice, axis: number, n: number): Slice {
  const range = rangeOf(slice, axis);
  const position = nth(range, Math.max(0, Math.min(range[1] - 1, n)));
  return { ...slice, index: slice.index.with(axis, position), anchor: undefined };
}
