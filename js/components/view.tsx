import { type ComponentChildren, createContext, type FunctionComponent } from "preact";
import { useContext, useMemo } from "preact/hooks";
import { childSource, type DataSource, type ViewData, type ViewProps } from "../protocol";
import { useRequest, useReveal } from "./hooks";
import { Note, Pending } from "./note";
import { px } from "./pixels";

export type Views = Record<string, FunctionComponent<ViewProps<never>>>;

export const Registry = createContext<Views>({});

/** The view that `data.kind` names. */
export function View({ data, source }: ViewProps<ViewData>) {
  const Chosen = useContext(Registry)[data.kind];
  if (!Chosen) return <Note tone="bad">There is no view for "{data.kind}".</Note>;
  return (
    <>
      <Chosen data={data as never} source={source} />
      {data.leftOut && <Note tone="quiet">{data.leftOut}</Note>}
    </>
  );
}

/** The view of the result's `_child(name)`, fetched from the kernel unless `data` is given. */
export function Child(props: {
  source: DataSource;
  name: string;
  data?: ViewData;
  /** The user has just picked it from a list, below which it may be out of sight. */
  reveal?: boolean;
  title?: ComponentChildren;
}) {
  const { name } = props;
  const source = useMemo(() => childSource(props.source, name), [props.source, name]);
  const answer = useRequest<ViewData>(source, "view", props.data ? undefined : {});
  const data = props.data ?? answer.value;
  const element = useReveal<HTMLDivElement>(props.reveal && (data ?? answer.error));
  // Were it to shrink until the next one comes, the page would move under the pointer.
  const minHeight = data || answer.error ? 0 : (element.current?.offsetHeight ?? 0);
  return (
    <div class="stack" ref={element} style={px({ minHeight })}>
      {props.title}
      {data ? <View key={name} data={data} source={source} /> : <Pending answer={answer} />}
    </div>
  );
}

/** A child under the list that it was picked from; nothing while `name` is undefined. */
export function Opened({ source, name }: { source: DataSource; name: string | undefined }) {
  if (name === undefined) return null;
  return (
    <div class="opened stack">
      <Child source={source} name={name} reveal />
    </div>
  );
}
