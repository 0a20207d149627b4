import { useMemo } from "preact/hooks";
import { EMPTY, NAN, TOP } from "../../components/colours";
import { type Cell, Heatmap } from "../../components/heatmap";
import { figure, fromBase64, subscript } from "../../formats/words";
import type { Picture } from "./data";

/** Where a cell starts and stops along each axis. */
export type Box = [number, number][];

interface WhereProps {
  picture: Picture;
  selected?: number[];
  canOpen: boolean;
  onPick(box: Box): void;
}

export function Where({ picture, selected, canOpen, onPick }: WhereProps) {
  const { rows, columns } = picture;
  const levels = useMemo(() => fromBase64(picture.levels), [picture]);
  const describe = (cell: Cell) => {
    const cuts = boxOf(picture, cell).map(([from, to]) => (to - from > 1 ? `${from}:${to}` : from));
    return `${subscript(cuts)} ${reading(picture, levels[cell[0] * columns + cell[1]] ?? EMPTY)}`;
  };
  const hints = [
    levels.includes(EMPTY) && "Blank is equal.",
    levels.includes(NAN) && "Any value that is not finite on one side has the colour of nan.",
    canOpen && "Click for the digits.",
  ];
  return (
    <Heatmap
      label="Where a and b differ"
      rows={rows}
      columns={columns}
      levels={levels}
      scale="sequential"
      ends={picture.ends ?? undefined}
      describe={describe}
      hint={hints.filter(Boolean).join(" ")}
      selected={cellOf(picture, selected)}
      onPick={(cell) => onPick(boxOf(picture, cell))}
    />
  );
}

function reading({ scale }: Picture, level: number): string {
  if (level === EMPTY) return "equal";
  if (level === NAN || !scale) return "not finite on one side";
  const near = scale[0] * (scale[1] / scale[0]) ** (level / TOP);
  return `${level ? "about" : "at most about"} ${figure(near, 1)}`;
}

function boxOf({ shape, cell, columns }: Picture, [row, column]: Cell): Box {
  let rest = row * columns + column;
  const box: Box = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    const [length = 1, side = 1] = [shape[axis], cell[axis]];
    const count = Math.ceil(length / side);
    const start = (rest % count) * side;
    box.unshift([start, Math.min(start + side, length)]);
    rest = Math.floor(rest / count);
  }
  return box;
}

function cellOf({ shape, cell, columns }: Picture, index?: number[]): Cell | undefined {
  if (index?.length !== shape.length) return undefined;
  let flat = 0;
  for (const [axis, at] of index.entries()) {
    const [length = 1, side = 1] = [shape[axis], cell[axis]];
    if (!(at >= 0 && at < length)) return undefined;
    flat = flat * Math.ceil(length / side) + Math.floor(at / side);
  }
  return [Math.floor(flat / columns), flat % columns];
}
