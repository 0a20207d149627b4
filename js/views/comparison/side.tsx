import { useEffect, useMemo, useRef } from "preact/hooks";
import { Opened } from "../../components/view";
import type { DataSource, SourceEvent } from "../../protocol";

type Listener = (event: SourceEvent) => void;

/** One side in the inspector, with the cursor on the element that was picked. */
export function Side(props: { source: DataSource; name: string; index?: number[] }) {
  const { source, name, index } = props;
  const listeners = useRef(new Set<Listener>()).current;
  const point = useRef<(listener: Listener) => void>(() => {});
  point.current = (listener) => listener({ type: "selection", selection: { path: name, index } });
  useEffect(() => listeners.forEach(point.current), [index]);
  const pointed = useMemo(
    (): DataSource => ({
      ...source,
      select: () => {},
      subscribe(listener) {
        const unsubscribe = source.subscribe(listener);
        listeners.add(listener);
        point.current(listener);
        return () => {
          listeners.delete(listener);
          unsubscribe();
        };
      },
    }),
    [source],
  );
  return <Opened source={pointed} name={name} />;
}
