// What passes between a view, its host and the kernel. hosts/messages.py is the other end.

/** A result's `_view()`. Each view declares the rest of its own data. */
export interface ViewData {
  kind: string;
  /** What a page does not hold of it. */
  leftOut?: string;
}

export type Params = Record<string, unknown>;

export type Question =
  | {
      type: "request";
      id: string;
      path: string[];
      method: string;
      params: Params;
      revision?: number;
    }
  | { type: "cancel"; id: string };

/** After `progress` or `busy`, the same request is sent again. */
export type Reply = { id: string } & (
  | { type: "answer"; value: unknown }
  | { type: "progress"; done: number }
  | { type: "working"; done: number } // the reply itself is still to come
  | { type: "busy" }
  | { type: "absent"; message: string }
  | { type: "changed" }
  | { type: "gone"; message: string }
  | { type: "error"; message: string }
);

export interface RequestOptions {
  signal?: AbortSignal;
  onProgress?: (done: number) => void;
  /** Keys for `Result._child`, from the outermost result down. */
  path?: string[];
  /** Fail with `Changed` unless the result's data is still at this revision. */
  revision?: number;
  /** The user did not ask for this, so waiting for it is not worth a message. */
  background?: boolean;
}

export type SourceEvent =
  | { type: "ran" } // a cell has run, so the data may have changed
  | { type: "waiting"; waiting: boolean }
  | { type: "gone"; message: string }
  | { type: "selection"; selection: Params }; // set from Python

/** All that a view knows of its host. */
export interface DataSource {
  readonly view: ViewData;
  /** Whether a kernel stands behind it. If not, it answers only from what was saved. */
  readonly live: boolean;
  /** It stands for a name and not for a cell's output, so a view shows each change unasked. */
  readonly follows?: boolean;
  /** Reaches a verdict anew, where the host can. */
  again?(): void;
  /** Calls the result's `_answer_<method>(**params)`. */
  request<T>(method: string, params?: Params, options?: RequestOptions): Promise<T>;
  /** Sets the widget's `selection` trait. */
  select(selection: Params): void;
  /** Returns the function that unsubscribes. */
  subscribe(listener: (event: SourceEvent) => void): () => void;
}

export interface ViewProps<T> {
  data: T;
  source: DataSource;
}

/** A request failed because the data is out of reach, which is no fault. */
export class Unavailable extends Error {}

export class Changed extends Unavailable {}

/** The kernel is there, and no longer has this part of the view. */
export class Absent extends Unavailable {}

/** The source has announced this with a `gone` event, so a view need not repeat it. */
export class Gone extends Unavailable {}

/** Returns the source of the result that `Result._child(key)` gives. */
export function childSource(parent: DataSource, key: string, view = parent.view): DataSource {
  return {
    view,
    live: parent.live,
    follows: parent.follows,
    request: (method, params, options) =>
      parent.request(method, params, { ...options, path: [key, ...(options?.path ?? [])] }),
    select: (selection) => parent.select({ ...selection, path: key }),
    subscribe: (listener) =>
      parent.subscribe((event) => {
        if (event.type !== "selection") return listener(event);
        const { path, ...selection } = event.selection;
        if (path === key) listener({ type: "selection", selection });
      }),
  };
}
