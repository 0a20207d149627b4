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

/** Scrolls a box to the element in it that `selector` finds. The page stays where it is. */
export function useInSight(
  box: RefObject<HTMLElement | null>,
  selector: string,
  key: unknown,
): void {
  const width = useWidth(box, 0); // an output is drawn before it is put on the page
  useLayoutEffect(() => {
    const [frame, wanted] = [box.current, box.current?.querySelector(selector)];
    if (!frame || !wanted || key === undefined) return;
    const [outer, inner] = [frame, wanted].map((each) => each.getBoundingClientRect()) as [
      DOMRect,
      DOMRect,
    ];
    const header = frame.querySelector("thead")?.clientHeight ?? 0;
    const [top, bottom] = [outer.top + header, outer.top + frame.clientHeight];
    if (inner.bottom > top && inner.top < bottom - inner.height / 2) return;
    // Near the top, since the lower part of the box may be below the window.
    frame.scrollTop += inner.top - top - 3 * inner.height;
  }, [key, width > 0]);
}

/** Scrolls the page as little as shows the element, each time that `key` becomes something new. */
export function useReveal<T extends HTMLElement>(key: unknown): RefObject<T | null> {
  const element = useRef<T>(null);
  useEffect(() => {
    if (key) element.current?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [key]);
  return element;
}
