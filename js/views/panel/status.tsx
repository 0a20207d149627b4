import type { ComponentChildren } from "preact";
import type { Status } from "./data";

export function Notice({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="panel-notice stack" role="status">
      <b>{title}</b>
      <p class="muted">{children}</p>
    </div>
  );
}

/** Why there is nothing to show, and what will change that. */
export function StatusNotice({ status }: { status: Status }) {
  switch (status.is) {
    case "ready":
    case "waiting":
      return <Notice title="Waiting for the kernel">It is starting, or busy with a cell.</Notice>;
    case "restarting":
      return <Notice title="The kernel is restarting">Its variables and pins are gone.</Notice>;
    case "offline":
      return (
        <Notice title="No connection to the kernel">
          The Jupyter server may be down. This returns when the connection does.
        </Notice>
      );
    case "dead":
      return (
        <Notice title="No kernel is running">
          If it has died or was shut down, start one from the Kernel menu.
        </Notice>
      );
    case "closed":
      return <Notice title="Its notebook or console was closed" />;
    case "foreign":
      return (
        <Notice title="This is not a Python kernel">
          Its language is {status.language}, and tensorlens looks at Python's arrays.
        </Notice>
      );
    case "missing":
      return (
        <Notice title="tensorlens is not installed in this kernel">
          Install it into the kernel's environment as you did for Jupyter, for example with{" "}
          <code>%pip install</code> and the path of its wheel. The panel looks again after each
          cell.
        </Notice>
      );
    case "mismatch":
      return (
        <Notice title="The versions of tensorlens differ">
          The kernel has {status.kernel} and this panel is from {status.panel}. Install the same
          version for both, then restart the kernel and reload the page.
        </Notice>
      );
    case "failed":
      return (
        <Notice title="tensorlens did not start in this kernel">
          <code>{status.message}</code> The panel tries again after each cell.
        </Notice>
      );
  }
}
