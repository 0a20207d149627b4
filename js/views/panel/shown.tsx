// The view of what was chosen: the same as in a cell, with the panel's link as its source.

import { useEffect, useRef, useState } from "preact/hooks";
import { Note, Pending } from "../../components/note";
import { count } from "../../formats/words";
import { Requests } from "../../hosts/requests";
import { Root } from "../../mount";
import { type DataSource, type SourceEvent, Unavailable, type ViewData } from "../../protocol";
import type { Link, Operand, Subject } from "./data";

interface Opening {
  source?: DataSource;
  error?: Error;
  /** The number of values in a comparison that is too long to start unasked. */
  offer?: number;
  progress?: number;
}

type Opened = { view: ViewData; stamp: string; fingerprints: number[] } | { offer: number };

/** It must be given a new key when its operands change. */
export function Shown(props: {
  link: Link;
  operands: Operand[];
  visible: boolean;
  refreshes?: number;
}) {
  const { link, operands, visible, refreshes } = props;
  const [attempt, setAttempt] = useState({ agreed: false });
  const [{ source, error, offer, progress }, setOpening] = useState<Opening>({});
  const [lost, setLost] = useState(false);
  const [failure, setFailure] = useState<Error>();
  const listeners = useRef(new Set<(event: SourceEvent) => void>()).current;
  const missed = useRef(false);
  const refreshed = useRef(refreshes);
  const compares = operands.length === 2;

  const emit = (event: SourceEvent) => {
    if (event.type === "gone") setLost(true);
    for (const listener of [...listeners]) listener(event);
  };
  const reopen = () => setAttempt({ agreed: false });
  const compare = () => setAttempt({ agreed: true });

  useEffect(() => {
    setOpening({});
    setLost(false);
    let subject: Subject | undefined;
    let wanted = true;
    const requests: Requests = new Requests(
      (question) => link.send({ ...question, subject }, (reply) => requests.receive(reply)),
      (event) => wanted && subject && emit(event),
    );
    const onProgress = (progress: number) => wanted && setOpening({ progress });
    requests.ask<Opened>("open", { subject: { operands }, ...attempt }, { onProgress }).then(
      (opened) => {
        if ("offer" in opened) return setOpening(opened);
        const { view, ...marks } = opened;
        subject = { operands, ...marks };
        const source: DataSource = {
          view,
          live: true,
          follows: !compares,
          again: compares ? compare : undefined,
          request: (method, params, options) =>
            requests.ask<never>(method, params, options).catch((error) => {
              // MXNet raises a queued operation's error only once, so it must not pass unseen.
              if (options?.background && !(error instanceof Unavailable)) setFailure(error);
              throw error;
            }),
          select: () => {},
          subscribe(listener) {
            listeners.add(listener);
            return () => listeners.delete(listener);
          },
        };
        setOpening({ source });
      },
      (error) => wanted && setOpening({ error }),
    );
    return () => {
      wanted = false;
      requests.abandon(new Unavailable("The view was closed."));
    };
  }, [link, attempt]);

  // Out of sight it asks nothing, and hears of the cells that have run when it is back.
  useEffect(() => {
    const onRan = () => {
      missed.current = !visible;
      if (!visible) return;
      if (error || offer) return reopen();
      setFailure(undefined);
      emit({ type: "ran" });
    };
    if (missed.current || refreshed.current !== refreshes) onRan();
    refreshed.current = refreshes;
    return link.subscribe((event) => event === "ran" && onRan());
  }, [link, visible, error, offer, refreshes]);

  // A name that has passed to something else is opened anew. A comparison reads every value again.
  useEffect(() => {
    if (lost && visible && !compares) reopen();
  }, [lost, visible]);

  if (error)
    return <Note tone={error instanceof Unavailable ? "quiet" : "bad"}>{error.message}</Note>;
  if (offer) {
    return (
      <div class="row">
        <button type="button" onClick={compare}>
          Compare
        </button>
        <span class="muted">
          reads up to {count(offer)} values a side. Cells wait until it ends, or you interrupt the
          kernel.
        </span>
      </div>
    );
  }
  if (!source) return <Pending answer={{ progress }} />;
  return (
    <div class="stack">
      {compares && (
        <dl class="facts">
          {operands.map((operand, at) => (
            <>
              <dt>{"ab"[at]}</dt>
              <dd class="mono">{operand.name}</dd>
            </>
          ))}
        </dl>
      )}
      {failure && <Note tone="bad">{failure.message}</Note>}
      <Root source={source} />
    </div>
  );
}
