import type { ISessionContext } from "@jupyterlab/apputils";
import { KernelMessage } from "@jupyterlab/services";
import type { Question, Reply } from "../protocol";
import type { Link, Status } from "../views/panel/data";
import { attach } from "./attach";
import { type Comm, exchange, open } from "./comm";

const TARGET = "tensorlens.panel";
const QUIET_MS = 120; // cells that follow each other within this count as one
const MAY_BE_MENDED = ["missing", "mismatch", "failed"]; // by a cell, so each one is a new chance

/** One attachment to one kernel process. */
interface Channel extends Comm {
  hasAnswered: boolean;
}

/** The panel asks, and the kernel never speaks first: that a cell has run is seen on its broadcasts. */
export class KernelLink implements Link {
  status: Status = { is: "waiting" };
  private readonly listeners = new Set<(event: "changed" | "ran") => void>();
  private readonly cells = new Set<string>();
  private channel?: Channel;
  private wanted = 0;
  private hadKernel = false;
  private reached?: string; // the id of the last kernel that it had a connection to
  private quiet?: ReturnType<typeof setTimeout>;

  constructor(private readonly session: ISessionContext) {
    session.kernelChanged.connect(() => this.reset());
    session.connectionStatusChanged.connect(() => this.reset());
    session.disposed.connect(() => this.reset());
    session.propertyChanged.connect(() => this.emit("changed"));
    session.statusChanged.connect((_, status) => {
      if (status !== "busy" && status !== "idle") this.reset();
      else if (!this.channel) this.connect();
    });
    session.iopubMessage.connect((_, message) => this.hear(message));
    session.ready.then(() => this.connect());
  }

  get name(): string {
    return this.session.name;
  }

  get path(): string {
    return this.session.path;
  }

  get running(): boolean {
    return this.cells.size > 0 || this.quiet !== undefined;
  }

  want(): () => void {
    this.wanted += 1;
    this.connect();
    return () => {
      this.wanted -= 1;
    };
  }

  subscribe(listener: (event: "changed" | "ran") => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  send(question: Question, receive: (reply: Reply) => void): void {
    const channel = this.channel;
    if (!channel || this.status.is !== "ready") throw new Error("The kernel is not attached.");
    const onReply = (data: unknown) => {
      channel.hasAnswered = true;
      receive(data as Reply);
    };
    exchange(channel, question, onReply).then((isAnswered) => {
      if (isAnswered || question.type === "cancel" || this.channel !== channel) return;
      // Another client may have restarted the kernel, of which this one is not told.
      if (channel.hasAnswered) this.reset();
      else this.setStatus({ is: "failed", message: "The kernel does not answer the panel." });
    });
  }

  private hear(message: KernelMessage.IMessage): void {
    const parent = "msg_id" in message.parent_header ? message.parent_header.msg_id : "";
    if (KernelMessage.isExecuteInputMsg(message)) {
      this.cells.add(parent);
      clearTimeout(this.quiet);
      this.quiet = undefined;
      this.emit("changed");
    } else if (KernelMessage.isStatusMsg(message) && message.content.execution_state === "idle") {
      if (!this.cells.delete(parent) || this.cells.size) return;
      this.quiet = setTimeout(() => {
        this.quiet = undefined;
        if (MAY_BE_MENDED.includes(this.status.is)) this.channel = undefined;
        this.connect();
        this.emit("ran");
      }, QUIET_MS);
    }
  }

  private reset(): void {
    this.channel = undefined;
    this.cells.clear();
    this.setStatus(this.obstacle() ?? { is: "waiting" });
    this.connect();
  }

  private obstacle(): Status | undefined {
    const { session } = this;
    const kernel = session.session?.kernel;
    if (session.isDisposed) return { is: "closed" };
    // After a kernel has died for good, the session says that it is still starting one.
    if (!kernel) return { is: this.hadKernel || session.hasNoKernel ? "dead" : "waiting" };
    this.hadKernel = true;
    if (kernel.status === "dead") return { is: "dead" };
    if (kernel.status.endsWith("restarting")) return { is: "restarting" };
    if (kernel.connectionStatus === "disconnected") return { is: "offline" };
    if (kernel.connectionStatus === "connecting") {
      if (this.status.is === "restarting") return this.status;
      return { is: this.reached === kernel.id ? "offline" : "waiting" };
    }
    this.reached = kernel.id;
    return undefined;
  }

  private async connect(): Promise<void> {
    const [kernel, obstacle] = [this.session.session?.kernel, this.obstacle()];
    if (obstacle) return this.setStatus(obstacle);
    if (!kernel || this.channel) return;
    if (!MAY_BE_MENDED.includes(this.status.is)) this.setStatus({ is: "waiting" });
    if (!this.wanted) return;
    const channel = { kernel, id: `${TARGET}-${Math.random()}`, hasAnswered: false };
    this.channel = channel;
    // It fails only when a restart cancels it, and the next status of the kernel tries again.
    const status = await attach(kernel).catch(() => undefined);
    if (this.channel !== channel) return;
    if (!status || status.is === "waiting") this.channel = undefined;
    if (status?.is === "ready") open(channel, TARGET);
    this.setStatus(status ?? { is: "waiting" });
    if (status?.is === "waiting") this.connect();
  }

  private setStatus(status: Status): void {
    this.status = status;
    this.emit("changed");
  }

  private emit(event: "changed" | "ran"): void {
    for (const listener of [...this.listeners]) listener(event);
  }
}
