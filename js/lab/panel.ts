import type { JupyterFrontEndPlugin } from "@jupyterlab/application";

export const panel: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-tensorlens:panel",
  description: "Lists the arrays of the active notebook or console.",
  autoStart: true,
  activate() {},
};
