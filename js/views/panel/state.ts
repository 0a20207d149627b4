import { Requests } from "../../hosts/requests";
import { type Params, type RequestOptions, Unavailable } from "../../protocol";
import type { Link, Listing, Operand, Pin } from "./data";
import { keyOf, type Order, pinned, type Tree, treeOf, variable } from "./tree";

/** What the panel shows of one notebook or console. The views and the commands share it. */
export class PanelState {
  tree?: Tree;
  tracking = false;
  tab: "Arrays" | "Memory" = "Arrays";
  filter = "";
  order: Order = "defined";
  unfolded = new Set<string>();
  /** The containers that were folded again under the present filter. */
  folded = new Set<string>();
  /** One is inspected, and two are compared. */
  chosen: Operand[] = [];
  /** Whether a request has gone unanswered for a while. */
  late = false;
  problem?: string;
  /** The pins that are being made, or wait their turn, by name. */
  copying = new Map<string, { done: number; stop(): void }>();
  /** Counts the choices, since to choose the same again is to ask for it anew. */
  choices = 0;
  /** Counts the clicks on Refresh, which the open view follows too. */
  refreshes = 0;

  private readonly listeners = new Set<() => void>();
  private requests?: Requests;
  private shown = false;
  private due = true;
  private listing = false;
  private pinning = Promise.resolve();

  constructor(readonly link: Link) {
    link.subscribe((event) => {
      if (event === "ran") this.due = true;
      if (link.status.is !== "ready") this.forget();
      this.catchUp();
      this.set({});
    });
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  set(changes: Partial<PanelState>): void {
    Object.assign(this, changes);
    for (const listener of [...this.listeners]) listener();
  }

  /** Keeps the list up to date until the returned function is called. */
  show(): () => void {
    const release = this.link.want();
    this.shown = true;
    this.refresh();
    return () => {
      this.shown = false;
      release();
    };
  }

  refresh(): void {
    this.due = true;
    this.catchUp();
  }

  refreshAll(): void {
    this.set({ refreshes: this.refreshes + 1 });
    this.refresh();
  }

  choose(chosen: Operand[]): void {
    this.set({ chosen, choices: this.choices + 1 });
  }

  /** Adds it to what is chosen, in place of the second, or takes it away. */
  toggle(operand: Operand): void {
    const others = this.chosen.filter((each) => keyOf(each) !== keyOf(operand));
    const isNew = others.length === this.chosen.length;
    this.set({ chosen: isNew ? [...others.slice(0, 1), operand] : others });
  }

  compareWithNow(pin: Pin): void {
    this.choose([pinned(pin), variable(pin.path)]);
  }

  /** One after the other, so that each knows how much room is left. */
  pin(path: string[]): Promise<void> {
    const name = path.join("");
    if (this.copying.has(name)) return this.pinning;
    const stopper = new AbortController();
    const { signal } = stopper;
    const stop = () => stopper.abort(new Unavailable());
    const onProgress = (done: number) =>
      this.set({ copying: this.copying.set(name, { done, stop }) });
    this.problem = undefined;
    onProgress(0);
    this.pinning = this.pinning.then(async () => {
      if (!signal.aborted) await this.act("pin", { path }, { signal, onProgress });
      this.copying.delete(name);
      this.set({});
    });
    return this.pinning;
  }

  async restorePins(): Promise<void> {
    await this.act("restore", {});
  }

  async unpin(key: string): Promise<void> {
    this.set({ chosen: this.chosen.filter((operand) => keyOf(operand) !== key) });
    await this.act("unpin", { key });
  }

  async track(on: boolean): Promise<void> {
    this.set({ tracking: on });
    await this.act("track", { on });
  }

  /** Waits for the panel to learn whether tracking is on, which it has not while it was closed. */
  toggleTracking(): void {
    if (this.link.status.is !== "ready" && this.link.status.is !== "waiting") return;
    const known = this.tree;
    const stop = this.subscribe(() => {
      if (this.tree === known && ["ready", "waiting"].includes(this.link.status.is)) return;
      stop();
      if (this.tree) this.track(!this.tracking);
    });
    this.refresh();
  }

  private async act(method: string, params: Params, options?: RequestOptions): Promise<void> {
    if (method !== "pin") this.set({ problem: undefined });
    await this.ask(method, params, options);
    this.refresh();
  }

  private async catchUp(): Promise<void> {
    const { status, running } = this.link;
    if (!this.shown || !this.due || this.listing || running || status.is !== "ready") return;
    [this.due, this.listing] = [false, true];
    const listing = await this.ask<Listing>("list");
    this.listing = false;
    if (listing) this.set({ tree: treeOf(listing), tracking: listing.tracking });
    this.catchUp();
  }

  private async ask<T>(method: string, params?: Params, options?: RequestOptions) {
    const requests: Requests =
      this.requests ??
      new Requests(
        (question) => this.link.send(question, (reply) => requests.receive(reply)),
        (event) => {
          if (event.type === "waiting" && event.waiting !== this.late) {
            this.set({ late: event.waiting });
          }
          // One missing variable must not fail every later request.
          if (event.type === "gone" && this.requests === requests) this.requests = undefined;
        },
      );
    this.requests = requests;
    try {
      return await requests.ask<T>(method, params, options);
    } catch (error) {
      const isTold = this.link.status.is !== "ready" || options?.signal?.aborted;
      if (!isTold) this.set({ problem: (error as Error).message });
      return undefined;
    }
  }

  /** The choice of variables outlives a restart, since the cells will be run again. */
  private forget(): void {
    this.requests?.abandon(new Unavailable());
    this.requests = this.tree = this.problem = undefined;
    this.chosen = this.chosen.filter((operand) => "path" in operand);
    this.due = true;
  }
}
