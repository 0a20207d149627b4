// An output's way to the widget behind it: the messages of hosts/widget.py, with no widget manager.

import type { ISessionContext } from "@jupyterlab/apputils";
import { type Kernel, KernelMessage } from "@jupyterlab/services";
import { Requests } from "../hosts/requests";
import {
  type DataSource,
  type Params,
  type Question,
  type Reply,
  type RequestOptions,
  type SourceEvent,
  Unavailable,
  type ViewData,
} from "../protocol";
import { firstViewSource } from "../saved/source";
import { exchange } from "./comm";

/** What hosts/display.py saves in a notebook. */
export interface SavedOutput {
  view: ViewData;
  /** The ids of its widget, and of the one that all outputs of a kernel share. */
  widgets: [own: string, shared: string] | null;
  ownWidget?: boolean;
}

const NO_KERNEL = new Unavailable(
  "This needs the kernel that made the output. Run the cell again.",
);
const CONNECTING_MS = 10_000; // a session without a kernel may never be ready

/** What was saved must not answer for values that were shown later, or for how they are now. */
function isAboutFirst(first: ViewData, method: string, options?: RequestOptions): boolean {
  const { revision } = first as { revision?: number };
  return method !== "view" && (options?.revision ?? revision) === revision;
}

export class WidgetLine {
  readonly source: DataSource;
  private readonly listeners = new Set<(event: SourceEvent) => void>();
  private readonly requests = new Requests(
    (question) => this.send(question),
    (event) => this.emit(event),
  );
  private found?: Promise<Kernel.IKernelConnection | undefined>;

  constructor(
    private readonly session: ISessionContext,
    private readonly saved: SavedOutput,
  ) {
    const alone = firstViewSource(saved.view);
    this.source = {
      view: saved.view,
      live: true,
      request: <T>(method: string, params?: Params, options?: RequestOptions) =>
        this.requests.ask<T>(method, params, options).catch((error) => {
          if (error !== NO_KERNEL || !isAboutFirst(saved.view, method, options)) throw error;
          return alone.request<T>(method, params, options).catch(() => Promise.reject(error));
        }),
      select: () => {},
      subscribe: (listener) => {
        this.listeners.add(listener);
        return () => this.listeners.delete(listener);
      },
    };
    session.iopubMessage.connect(this.receive, this);
    session.statusChanged.connect(this.onStatus, this);
    session.kernelChanged.connect(this.onKernel, this);
  }

  dispose(): void {
    this.session.iopubMessage.disconnect(this.receive, this);
    this.session.statusChanged.disconnect(this.onStatus, this);
    this.session.kernelChanged.disconnect(this.onKernel, this);
    this.listeners.clear();
    this.lose();
  }

  /** The session's kernel, if it is the one that holds the widget. */
  kernel(): Promise<Kernel.IKernelConnection | undefined> {
    this.found ??= this.find().catch(() => undefined);
    return this.found;
  }

  private async find(): Promise<Kernel.IKernelConnection | undefined> {
    const id = this.saved.widgets?.[0];
    if (!id) return undefined;
    await Promise.race([
      this.session.ready,
      new Promise((done) => setTimeout(done, CONNECTING_MS)),
    ]);
    const kernel = this.session.session?.kernel;
    const reply = await kernel?.requestCommInfo({ target_name: "jupyter.widget" });
    return reply?.content.status === "ok" && id in reply.content.comms
      ? (kernel ?? undefined)
      : undefined;
  }

  private async send(question: Question): Promise<void> {
    const kernel = await this.kernel();
    if (!kernel || kernel.isDisposed) return this.requests.abandon(NO_KERNEL);
    const comm = { kernel, id: this.saved.widgets?.[0] ?? "" };
    const isAnswered = await exchange(comm, { method: "custom", content: question });
    // Another client may have restarted the kernel, of which this one is not told.
    if (isAnswered || question.type === "cancel") return;
    if (!(await this.find().catch(() => undefined))) this.lose();
  }

  private receive(_: unknown, message: KernelMessage.IMessage): void {
    if (!KernelMessage.isCommMsgMsg(message) || message.content.data.method !== "custom") return;
    const { comm_id, data } = message.content;
    if (comm_id === this.saved.widgets?.[0])
      this.requests.receive(data.content as unknown as Reply);
    if (comm_id === this.saved.widgets?.[1]) this.emit({ type: "ran" });
  }

  private onStatus(_: unknown, status: Kernel.Status): void {
    if (["restarting", "autorestarting", "dead"].includes(status)) this.lose();
  }

  private onKernel(_: unknown, { oldValue }: { oldValue: unknown }): void {
    if (oldValue) this.lose();
    else this.found = undefined;
  }

  private lose(): void {
    this.found = Promise.resolve(undefined);
    this.requests.abandon(NO_KERNEL);
    this.emit({ type: "ran" }); // so that the view asks, and learns what it can no longer offer
  }

  private emit(event: SourceEvent): void {
    for (const listener of [...this.listeners]) listener(event);
  }
}
