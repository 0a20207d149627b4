// A view is current, or says that it is not: one note and one refresh serve it and its children.

import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Absent, type DataSource, Gone, Unavailable } from "../protocol";
import { Note, type Tone } from "./note";

/** The kernel's answer to "revision". */
export interface Standing {
  revision: number;
  /** The revision covers every value, so the same revision means that nothing has changed. */
  complete: boolean;
  /** The variables that it shares memory with. */
  partners?: string[];
  /** That the operands of a verdict have changed. */
  notice?: string;
  /** That its variable no longer leads to it. */
  unbound?: string;
}

export interface News {
  text: string;
  tone?: Tone;
  /** `changed` is known and `doubt` is not; reading again settles both, but not a `notice`. */
  kind: "changed" | "doubt" | "notice";
}

/** Something on show that can go out of date. */
export interface Part {
  /** `ran` is whether a cell has run since the last check. */
  check(ran: boolean): Promise<News | undefined>;
  /** A verdict has none: it stays as it was reached. */
  refresh?(): Promise<void>;
}

interface Watch {
  parts: Set<{ current: Part }>;
  refresh(): void;
}

const WatchContext = createContext<Watch>({ parts: new Set(), refresh() {} });

/** Whether the values behind the view are known to be out of reach, as without a kernel. */
export const CutOff = createContext(false);

const REFRESH_MS = 150; // also what keeps data that never stops changing from flooding the kernel

export function unbound(reason: string): News {
  return { kind: "notice", tone: "quiet", text: `${reason} The view keeps what it has shown.` };
}

/** Has a part checked after each cell. Returns the function that refreshes the whole view. */
export function usePart(part: Part | undefined): () => void {
  const { parts, refresh } = useContext(WatchContext);
  const latest = useRef(part as Part);
  if (part) {
    latest.current = part;
    parts.add(latest); // while rendering, so that a parent comes before its children
  }
  useEffect(() => () => void parts.delete(latest), [parts]);
  return refresh;
}

export function Watched({ source, children }: { source: DataSource; children: ComponentChildren }) {
  const [news, setNews] = useState<News>();
  const [gone, setGone] = useState<string>();
  const [obstacle, setObstacle] = useState<string>();
  const [isRenewed, setRenewed] = useState(false);
  const [isCutOff, setCutOff] = useState(false);
  const element = useRef<HTMLDivElement>(null);

  const watch = useMemo(() => {
    const parts: Watch["parts"] = new Set();
    // The panel has only just asked for what it shows. A cell's output may be far older.
    const state = { visible: false, due: !source.follows && !source.again, ran: false };
    let [asking, timer] = [false, undefined as ReturnType<typeof setTimeout> | undefined];

    const check = async () => {
      if (!state.visible || !state.due || asking) return;
      const { ran } = state;
      [state.due, state.ran, asking] = [false, false, true];
      try {
        const found = await firstNews([...parts], ran);
        if (found?.kind === "changed" && source.follows) refresh();
        else setNews((known) => found ?? (known?.kind === "doubt" ? known : undefined));
      } catch (error) {
        if (error instanceof Unavailable) setCutOff(true);
      }
      asking = false;
      check();
    };
    const refresh = () => {
      clearTimeout(timer);
      timer = setTimeout(async () => {
        try {
          await Promise.all([...parts].map((part) => part.current.refresh?.()));
          setNews(undefined);
          setObstacle(undefined);
          setRenewed(true);
          state.due = true;
          check();
        } catch (error) {
          setNews((known) => known ?? { kind: "changed", text: "The values have changed." });
          setObstacle(error instanceof Gone ? undefined : (error as Error).message);
        }
      }, REFRESH_MS);
    };
    return { parts, state, check, refresh };
  }, [source]);

  // Only a view on the screen asks, so a long notebook does not slow every cell.
  useEffect(() => {
    if (!source.live || !element.current) return;
    const { state, check } = watch;
    const observer = new IntersectionObserver((entries) => {
      state.visible = entries.at(-1)?.isIntersecting ?? false;
      check();
    });
    observer.observe(element.current);
    const unsubscribe = source.subscribe((event) => {
      if (event.type === "gone") setGone(event.message);
      if (event.type !== "ran") return;
      state.due = state.ran = true;
      check();
    });
    return () => {
      state.visible = false;
      observer.disconnect();
      unsubscribe();
    };
  }, [watch]);

  const shown = gone ? unbound(gone) : news;
  const canRefresh = shown?.kind !== "notice";
  const action = canRefresh ? watch.refresh : source.again;
  return (
    <div class="stack" ref={element}>
      {shown ? (
        <Note tone={shown.tone}>
          {shown.text}{" "}
          {action && (
            <button type="button" class="link" onClick={action}>
              {canRefresh ? "Show it as it is now" : "Compare again"}
            </button>
          )}
          {obstacle && <p>{obstacle}</p>}
        </Note>
      ) : (
        isRenewed &&
        !source.follows && (
          <Note tone="quiet">This is shown as it is now, not as it was when the cell ran.</Note>
        )
      )}
      <WatchContext.Provider value={watch}>
        <CutOff.Provider value={isCutOff || !!gone}>
          <div class={`stack ${shown && !shown.tone ? "outdated" : ""}`}>{children}</div>
        </CutOff.Provider>
      </WatchContext.Provider>
    </div>
  );
}

async function firstNews(parts: { current: Part }[], ran: boolean): Promise<News | undefined> {
  let first: News | undefined;
  for (const { current: part } of parts) {
    const news = await part.check(ran).catch((error): News => {
      if (error instanceof Absent) return { kind: "changed", text: error.message };
      throw error;
    });
    // To ask a verdict's children would have the kernel compare again.
    if (news && (news.kind === "changed" || !part.refresh)) return news;
    first ??= news;
  }
  return first;
}
