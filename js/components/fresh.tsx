// A view keeps what it showed. This notices when the data has moved on, and says so.

import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { count } from "../formats/words";
import { Changed, type DataSource, Gone, type Params } from "../protocol";
import { useRequest } from "./hooks";
import { Note, Pending, type Tone } from "./note";

export interface Revised {
  revision: number;
  /** The revision covers every value, so the same revision means that nothing has changed. */
  complete: boolean;
}

export interface Fresh<T> {
  data: T;
  /** Answers only for `data`'s revision, and brings `data` up to date when that has passed. */
  source: DataSource;
  /** Counts the cells after which the values may have changed unnoticed. */
  epoch: number;
  /** Answers about the whole of `data`, by their question. */
  answers: Map<string, { value: unknown; epoch: number }>;
}

const REFRESH_MS = 150; // also what keeps data that never stops changing from flooding the kernel

export function Following<T extends Revised>(props: {
  data: T;
  source: DataSource;
  what: string;
  /** Of the note that it has changed. */
  tone?: Tone;
  children(fresh: Fresh<T>): ComponentChildren;
}) {
  const base = props.source;
  const [data, setData] = useState(props.data);
  const [changed, setChanged] = useState(false);
  const [obstacle, setObstacle] = useState<string>();
  const [epoch, setEpoch] = useState(0);
  const element = useRef<HTMLDivElement>(null);
  const timer = useRef<ReturnType<typeof setTimeout>>(undefined);

  const { source, answers, refresh } = useMemo(() => {
    const refresh = () => {
      clearTimeout(timer.current);
      timer.current = setTimeout(async () => {
        try {
          setData(await base.request<T>("view"));
          setChanged(false);
          setObstacle(undefined);
        } catch (error) {
          setChanged(true);
          setObstacle(error instanceof Gone ? undefined : (error as Error).message);
        }
      }, REFRESH_MS);
    };
    const request: DataSource["request"] = (method, params, options) =>
      base
        .request<never>(method, params, { ...options, revision: data.revision })
        .catch((error) => {
          if (error instanceof Changed) refresh();
          throw error;
        });
    return { source: { ...base, request }, answers: new Map(), refresh };
  }, [base, data]);

  // Only a view on the screen asks, so a long notebook does not slow every cell.
  useEffect(() => {
    if (!base.live || !element.current) return;
    let [visible, due, ran, asking] = [false, true, false, false];
    const check = async () => {
      if (!visible || !due || asking) return;
      if (ran && !data.complete) setEpoch((n) => n + 1);
      [due, ran, asking] = [false, false, true];
      const now = await base.request<Revised>("revision", {}, { background: true }).catch(() => {});
      if (now && watching && !base.follows) setChanged(now.revision !== data.revision);
      else if (now && watching && now.revision !== data.revision) refresh();
      asking = false;
      check();
    };
    let watching = true;
    const observer = new IntersectionObserver((entries) => {
      visible = entries.at(-1)?.isIntersecting ?? false;
      check();
    });
    observer.observe(element.current);
    const unsubscribe = base.subscribe((event) => {
      if (event.type === "gone") setChanged(false);
      if (event.type !== "ran") return;
      due = ran = true;
      check();
    });
    return () => {
      watching = visible = false;
      observer.disconnect();
      unsubscribe();
    };
  }, [base, data]);

  return (
    <div class="stack" ref={element}>
      {props.children({ data, source, epoch, answers })}
      {changed ? (
        <Note tone={props.tone}>
          {props.what} has changed since this was shown.{" "}
          <button type="button" class="link" onClick={refresh}>
            Show it as it is now
          </button>
          {obstacle && <p>{obstacle}</p>}
        </Note>
      ) : (
        data !== props.data &&
        !base.follows && (
          <Note tone="quiet">
            {props.what} changed after this cell ran, and is shown as it is now.
          </Note>
        )
      )}
    </div>
  );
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
  const [agreed, setAgreed] = useState<DataSource>();
  const [attempt, setAttempt] = useState(0);
  const asker = useMemo(() => ({ ...source }), [source, attempt]);
  const wanted = !skip && !answers.has(key) && (!offer || agreed === source);
  const answer = useRequest<T>(asker, method, wanted ? params : undefined);
  if (answer.value !== undefined && !answers.has(key)) {
    answers.set(key, { value: answer.value, epoch });
    if (answers.size > 24) answers.delete(answers.keys().next().value ?? "");
  }
  const start = () => {
    answers.delete(key);
    setAgreed(source);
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
