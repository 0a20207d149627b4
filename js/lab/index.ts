// The entry point of the JupyterLab extension.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { outputs } from "./outputs";
import { panel } from "./panel";

const plugins: JupyterFrontEndPlugin<unknown>[] = [outputs, panel];

export default plugins;
