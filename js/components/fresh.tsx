// The data of a view that can be read again, and the work on the whole of it.

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count } from "../formats/words";
import { Absent, Changed, type DataSource, type Params } from "../protocol";
import { useRequest } from "./hooks";
import { Note, Pending, type Tone } from "./note";
import { type News, type Standing, unbound, usePart } from "./watch";

export interface Fresh<T> {
  data: T;
  /**
   * Answers only for `data`'s revision, and brings the view up to date when that has passed.
   * It is another in each epoch, so that what was asked of it is asked again.
   */
  source: DataSource;
  /** Counts the cells after which the values may have changed unnoticed. */
  epoch: number;
  /** Answers about the whole of `data`, by their question. */
  answers: Map<string, { value: unknown; epoch: number }>;
}

export function Following<T extends Standing & { lazy?: boolean }>(props: {
  data: T;
  source: DataSource;
  what: string;
  /** Of the note that it has changed. */
  tone?: Tone;
  children(fresh: Fresh<T>): ComponentChildren;
}) {
  const { source: base, what, tone } = props;
  const [data, setData] = useState(props.data);
  const [absence, setAbsence] = useState<string>();
  const [epoch, setEpoch] = useState(0);

  const refresh = usePart({
    async check(ran): Promise<News | undefined> {
      const now = await base
        .request<Standing>("revision", {}, { background: true })
        .catch((error) => {
          if (!(absence && error instanceof Absent)) throw error;
        });
      if (!now) return undefined;
      if (absence || now.revision !== data.revision) {
        return { kind: "changed", tone, text: `${what} has changed since this was shown.` };
      }
      if (ran && !data.complete && !data.lazy) setEpoch((n) => n + 1);
      if (now.unbound) return unbound(now.unbound);
      const parted = data.partners?.filter((name) => !now.partners?.includes(name)) ?? [];
      // An output need not tell of each later view of its array, but must take back its claims.
      if (parted.length || (base.follows && String(now.partners) !== String(data.partners))) {
        return {
          kind: "changed",
          text: `${what} no longer shares memory with ${parted.join(", ")}.`,
        };
      }
      if (!ran || !data.lazy) return undefined;
      const text = `A cell has run since ${what} was read, so this may be out of date.`;
      return { kind: "doubt", tone: "quiet", text };
    },
    async refresh() {
      try {
        setData(await base.request<T>("view"));
        setAbsence(undefined);
      } catch (error) {
        if (!(error instanceof Absent)) throw error;
        setAbsence(error.message);
      }
    },
  });

  const answers = useMemo(() => new Map(), [base, data]);
  const source = useMemo((): DataSource => {
    const request: DataSource["request"] = (method, params, options) =>
      base
        .request<never>(method, params, { ...options, revision: data.revision })
        .catch((error) => {
          if (error instanceof Changed || error instanceof Absent) refresh();
          throw error;
        });
    return { ...base, request };
  }, [base, data, epoch]);

  if (absence) return <Note tone="quiet">{absence}</Note>;
  return <div class="stack">{props.children({ data, source, epoch, answers })}</div>;
}

interface Question {
  fresh: Fresh<unknown>;
  method: string;
  params?: Params;
  skip?: boolean;
  /** The button that starts work too large to start unasked; absent if it may just start. */
  offer?: { label: string; values: number };
}

/** Work on a whole array: started on request if large, with progress, and marked once stale. */
export function useWhole<T>({ fresh, method, params = {}, offer, skip }: Question): {
  value?: T;
  status: ComponentChildren;
} {
  const { source, answers, epoch } = fresh;
  const key = JSON.stringify([method, params]);
  // Consent is for this revision: it must not start the work again after each change.
  const [agreed, setAgreed] = useState<unknown>();
  const [attempt, setAttempt] = useState(0);
  const asker = useMemo(() => ({ ...source }), [answers, attempt]);
  const wanted = !skip && !answers.has(key) && (!offer || agreed === answers);
  const answer = useRequest<T>(asker, method, wanted ? params : undefined);
  if (answer.value !== undefined && !answers.has(key)) {
    answers.set(key, { value: answer.value, epoch });
    if (answers.size > 24) answers.delete(answers.keys().next().value ?? "");
  }
  const start = () => {
    answers.delete(key);
    setAgreed(answers);
    setAttempt(attempt + 1);
  };
  const known = answers.get(key);
  if (skip) return { status: null };
  if (known) {
    const status = known.epoch !== epoch && (
      <Note tone="quiet">
        A cell has run since this was worked out, so it may be out of date.{" "}
        <button type="button" class="link" onClick={start}>
          Work it out again
        </button>
      </Note>
    );
    return { value: known.value as T, status };
  }
  if (wanted || !offer) {
    return { status: <Pending answer={answer} onStop={offer && (() => setAgreed(undefined))} /> };
  }
  const status = (
    <div class="row">
      <button type="button" onClick={start}>
        {offer.label}
      </button>
      <span class="muted">reads {count(offer.values)} values</span>
    </div>
  );
  return { status };
}

export function Whole<T>(props: Question & { children(value: T): ComponentChildren }) {
  const { value, status } = useWhole<T>(props);
  return (
    <>
      {value !== undefined && props.children(value)}
      {status}
    </>
  );
}
