// The entry point of the JupyterLab extension.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { panel } from "./panel";

const plugins: JupyterFrontEndPlugin<unknown>[] = [panel];

export default plugins;
