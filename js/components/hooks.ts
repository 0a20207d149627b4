import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { DataSource, Params, SourceEvent } from "../protocol";

export interface Answer<T> {
  /** The answer to the current parameters, and never to earlier ones. */
  value?: T;
  error?: Error;
  progress?: number;
}

/** Asks the kernel whenever `params` change, and drops the request if they change again first. */
export function useRequest<T>(
  source: DataSource,
  method: string,
  params: Params | undefined,
): Answer<T> {
  const key = params && JSON.stringify([method, params]);
  const [state, setState] = useState<Answer<T> & { key?: string; source?: DataSource }>({});
  useEffect(() => {
    if (!key) return;
    const stop = new AbortController();
    const update = (answer: Answer<T>) => {
      if (!stop.signal.aborted) setState({ ...answer, key, source });
    };
    const [method, params] = JSON.parse(key);
    const options = { signal: stop.signal, onProgress: (progress: number) => update({ progress }) };
    source.request<T>(method, params, options).then(
      (value) => update({ value }),
      (error) => update({ error }),
    );
    return () => stop.abort();
  }, [source, key]);
  return key && state.key === key && state.source === source ? state : {};
}

export function useSourceEvents(source: DataSource, listener: (event: SourceEvent) => void): void {
  const latest = useRef(listener);
  latest.current = listener;
  useEffect(() => source.subscribe((event) => latest.current(event)), [source]);
}

/** The width of an element in pixels, kept up to date. */
export function useWidth(ref: RefObject<HTMLElement | null>, initial = 600): number {
  const [width, setWidth] = useState(initial);
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () => element.clientWidth && setWidth(element.clientWidth);
    // A frame later, since resizing from within the observer is reported as an error.
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, [ref]);
  return width;
}
