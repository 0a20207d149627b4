// The entry point of the JupyterLab extension.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { files } from "./files";
import { outputs } from "./outputs";
import { panel } from "./panel";

const plugins: JupyterFrontEndPlugin<unknown>[] = [outputs, panel, files];

export default plugins;
