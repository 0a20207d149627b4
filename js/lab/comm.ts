// Comm messages, sent by hand. JupyterLab's own comms go to a subshell, where they would compete
// with a running cell, and are refused to a console that shares a notebook's kernel.

import { type Kernel, KernelMessage } from "@jupyterlab/services";

export interface Comm {
  kernel: Kernel.IKernelConnection;
  id: string;
}

export function open(comm: Comm, target: string): void {
  post(comm, "comm_open", { target_name: target, data: {} });
}

/** Settles once the kernel has dealt with it: to false if that was without a reply. */
export function exchange(
  comm: Comm,
  data: object,
  receive: (data: unknown) => void = () => {},
): Promise<boolean> {
  let isAnswered = false;
  const future = post(comm, "comm_msg", { data });
  future.onIOPub = (message) => {
    if (!KernelMessage.isCommMsgMsg(message) || message.content.comm_id !== comm.id) return;
    isAnswered = true;
    receive(message.content.data);
  };
  // It fails if the kernel restarts first.
  return future.done.catch(() => {}).then(() => isAnswered);
}

function post({ kernel, id }: Comm, msgType: "comm_open" | "comm_msg", content: object) {
  const message = KernelMessage.createMessage({
    msgType,
    channel: "shell",
    username: kernel.username,
    session: kernel.clientId,
    content: { comm_id: id, ...content },
  } as KernelMessage.IOptions<KernelMessage.ICommMsgMsg<"shell">>);
  return kernel.sendShellMessage(message, false, true);
}
