// Answers a view's requests from what a page holds. results/saving.py writes that.

import type { Key } from "../formats/numbers";
import { count } from "../formats/words";
import { type DataSource, type Params, Unavailable, type ViewData } from "../protocol";
import type { ArrayData, Index, Range } from "../views/array/data";
import { product } from "../views/array/slice";
import type { Target } from "../views/array/stats";
import type { ArraysData, ContainersData } from "../views/comparison/data";
import type { Box } from "../views/comparison/where";
import { fit } from "./fit";
import { extreme, type HeatmapParams, heatmap } from "./heatmap";
import { histogram } from "./histogram";
import { snippet } from "./snippet";
import { statistics } from "./statistics";
import { compareIndices, type Stored, Values } from "./values";
import { elementAt, type Sides, worstWithin } from "./worst";

export interface Saved {
  view: ViewData;
  answers: { method: string; params: Params; value: unknown }[];
  children: Record<string, Saved>;
  values: number | null;
}

const MISSING = "That is not in this page.";

/** Each works out an answer from stored values, or returns undefined if it cannot. */
const FROM_VALUES: Record<string, (values: Values, view: ArrayData, params: never) => unknown> = {
  window: (values, _, { ranges }: { ranges: Range[] }) => values.window(ranges),
  heatmap: (values, { format }, params: HeatmapParams) =>
    format ? heatmap(values, format, params) : undefined,
  extreme: (values, { format }, params) => (format ? extreme(values, format, params) : undefined),
  copy: (values, { format, spellings }, params: { ranges: Range[]; keep: number[] }) =>
    format && spellings ? { code: snippet(values, format, spellings, params) } : undefined,
  element(values, _, { index }: { index: Index }) {
    const text = values.stored.inFull?.[values.find(index)];
    return { readings: text ? { "in full": text } : {} };
  },
  locate: (values, { survey }, { what, after }: { what: Target; after: Index | null }) =>
    (after && (what === "nan" || what === "inf") ? next(values, what, after) : undefined) ??
    (survey && first(values, what)),
  histogram: (values, { survey, format }, { by_exponent }: { by_exponent: boolean }) =>
    survey && format ? histogram(values.unmasked(), format, by_exponent) : undefined,
  stats: (values, { survey, format }) =>
    survey && format ? { stats: statistics(values.unmasked().map(Number), format) } : undefined,
  fit: (values, { survey }) => survey && fit(values.unmasked(), survey.casts),
};

export function savedSource(root: Saved, arrays: Stored[]): DataSource {
  const decoded = new Map<Saved, Values>();
  const valuesOf = (saved: Saved) => {
    const stored = saved.values === null ? undefined : arrays[saved.values];
    const { shape, format } = saved.view as ArrayData;
    if (stored && !decoded.has(saved)) decoded.set(saved, new Values(stored, shape, format));
    return decoded.get(saved);
  };
  const sidesOf = (saved: Saved): Sides | undefined => {
    const [a, b, ...more] = Object.values(saved.children).flatMap((child) => {
      const values = valuesOf(child);
      return values?.format ? [{ values, format: values.format }] : [];
    });
    return a && b && [a, b, ...more];
  };
  const cell = (saved: Saved, box: Box) => {
    const [{ measure }, sides] = [saved.view as ArraysData, sidesOf(saved)];
    return measure && sides ? worstWithin(box, sides, measure) : undefined;
  };
  const viewOf = (saved: Saved): ViewData => {
    const { kind, measure, worstAt, opened, items } = saved.view as ArraysData & ContainersData;
    const first = kind === "comparison" && opened && childOf(saved, items[0]?.path ?? "");
    if (first) return Object.assign({ ...saved.view }, { opened: viewOf(first) });
    const sides = worstAt && sidesOf(saved);
    if (!sides || !measure) return saved.view;
    const worst = worstAt.map((index) => elementAt(index, sides, measure));
    return Object.assign({ ...saved.view }, { worst });
  };
  const answer = (saved: Saved, method: string, params: Params) => {
    if (method === "view") return viewOf(saved);
    if (method === "cell") return cell(saved, params.box as Box);
    const values = valuesOf(saved);
    const fixed = (method: string) =>
      saved.answers.find(
        (one) =>
          one.method === method &&
          Object.entries(one.params).every(
            ([name, x]) => JSON.stringify(x) === JSON.stringify(params[name]),
          ),
      )?.value;
    const kept = method === "locate" && (fixed("places") as Places | undefined);
    if (kept) return nextKept(kept, params.after as Index | null);
    return (
      (values && FROM_VALUES[method]?.(values, saved.view as ArrayData, params as never)) ??
      fixed(method)
    );
  };
  return {
    view: viewOf(root),
    live: false,
    async request<T>(method: string, params: Params = {}, { path = [] as string[] } = {}) {
      const saved = path.reduce(childOf, root);
      const found = saved && answer(saved, method, params);
      if (found === undefined) throw new Unavailable(MISSING);
      return found as T;
    },
    select: () => {},
    subscribe: () => () => {},
  };
}

function childOf(parent: Saved | undefined, key: string): Saved | undefined {
  return parent && Object.hasOwn(parent.children, key) ? parent.children[key] : undefined;
}

/** A source with nothing but a first view. That of a small dense array holds all its values. */
export function firstViewSource(view: ViewData): DataSource {
  const { window, shape, sparse } = view as Partial<ArrayData>;
  const isWhole = !sparse && window?.ranges.every(([, count], axis) => count === shape?.[axis]);
  const saved = { view, answers: [], children: {}, values: isWhole ? 0 : null };
  return savedSource(saved, [{ ...window, shape, count: shape ? product(shape) : 0 }]);
}

function isSpecial(what: Target, key: Key): boolean {
  return (
    typeof key === "number" && (what === "nan" ? Number.isNaN(key) : Math.abs(key) === Infinity)
  );
}

/** The first NaN, infinity, or finite minimum or maximum, among real values. */
function first(values: Values, what: Target) {
  let best: { key: Key; at: number } | undefined;
  for (let at = 0; at < values.stored.count; at++) {
    if (values.masked[at]) continue;
    const key = values.real(at);
    if (what === "nan" || what === "inf") {
      if (isSpecial(what, key)) return { index: values.indexOf(at) };
    } else if (Number.isFinite(Number(key))) {
      if (!best || (what === "min" ? key < best.key : key > best.key)) best = { key, at };
    }
  }
  return { index: best ? values.indexOf(best.at) : null };
}

/** The next NaN or infinity; undefined after the last, where the search starts over. */
function next(values: Values, what: "nan" | "inf", after: Index) {
  const parts = values.format?.parts ?? 1;
  for (let i = parts * Math.max(values.find(after), 0); i < parts * values.stored.count; i++) {
    const element = Math.floor(i / parts);
    if (!isSpecial(what, values.key(i)) || values.masked[element]) continue;
    const index = values.indexOf(element);
    if (compareIndices(index, after) > 0) return { index };
  }
  return undefined;
}

/** The first few NaNs, or infinities, of an array whose values are not in the page. */
interface Places {
  places: Index[];
  count: number;
}

function nextKept({ places, count: all }: Places, after: Index | null) {
  const index = places.find((place) => !after || compareIndices(place, after) > 0);
  if (index || places.length === all) return { index: index ?? places[0] };
  const kept = places.length > 1 ? `the first ${places.length}` : "the first";
  const note = `This page has only ${kept} of the ${count(all)}, so this is the first again.`;
  return { index: places[0], note };
}
