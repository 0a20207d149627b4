import {
  Absent,
  Changed,
  Gone,
  type Params,
  type Question,
  type Reply,
  type RequestOptions,
  type SourceEvent,
} from "../protocol";

const PATIENCE_MS = 700; // silence for this long means that the kernel is doing something else
const RETRY_MS = 300;

interface Open {
  question: Question;
  options: RequestOptions;
  resolve(value: never): void;
  reject(reason: unknown): void;
  timer?: ReturnType<typeof setTimeout>;
  late?: boolean;
}

/** Matches replies to requests over any channel to a kernel. */
export class Requests {
  private readonly open = new Map<string, Open>();
  // Two views of one widget hear each other's replies.
  private readonly prefix = Math.random().toString(36).slice(2);
  private count = 0;
  private gone?: string;

  constructor(
    private readonly send: (question: Question) => void,
    private readonly emit: (event: SourceEvent) => void,
  ) {}

  ask<T>(method: string, params: Params = {}, options: RequestOptions = {}): Promise<T> {
    if (this.gone) return Promise.reject(new Gone(this.gone));
    const id = `${this.prefix}-${this.count++}`;
    return new Promise<T>((resolve, reject) => {
      const { path = [], revision } = options;
      const question: Question = { type: "request", id, path, method, params, revision };
      const request: Open = { question, options, resolve, reject };
      this.open.set(id, request);
      options.signal?.addEventListener("abort", () => {
        if (!this.close(id)) return;
        reject(options.signal?.reason);
        this.send({ type: "cancel", id });
      });
      this.post(request);
    });
  }

  receive(reply: Reply): void {
    const request = this.open.get(reply.id);
    if (!request) return;
    clearTimeout(request.timer);
    this.markLate(request, reply.type === "busy");
    switch (reply.type) {
      case "busy":
        request.timer = setTimeout(() => this.post(request), RETRY_MS);
        break;
      case "progress":
        this.post(request);
        request.options.onProgress?.(reply.done);
        break;
      case "working":
        request.options.onProgress?.(reply.done);
        break;
      case "absent":
        this.close(reply.id)?.reject(new Absent(reply.message));
        break;
      case "answer":
        this.close(reply.id)?.resolve(reply.value as never);
        break;
      case "changed":
        this.close(reply.id)?.reject(new Changed("The values have changed."));
        break;
      case "gone":
        this.gone = reply.message;
        this.emit({ type: "gone", message: reply.message });
        this.close(reply.id)?.reject(new Gone(reply.message));
        break;
      case "error":
        this.close(reply.id)?.reject(new Error(reply.message));
    }
  }

  /** Fails every open request, for when no reply will come. */
  abandon(reason: Error): void {
    for (const id of [...this.open.keys()]) this.close(id)?.reject(reason);
  }

  private post(request: Open): void {
    request.timer = setTimeout(() => this.markLate(request, true), PATIENCE_MS);
    try {
      this.send(request.question);
    } catch {
      const message = "The kernel that made this output is gone; run the cell again.";
      this.receive({ id: request.question.id, type: "gone", message });
    }
  }

  private close(id: string): Open | undefined {
    const request = this.open.get(id);
    if (!request) return undefined;
    clearTimeout(request.timer);
    this.open.delete(id);
    this.markLate(request, false);
    return request;
  }

  private markLate(request: Open, late: boolean): void {
    request.late = late && !request.options.background;
    this.emit({ type: "waiting", waiting: [...this.open.values()].some((open) => open.late) });
  }
}
