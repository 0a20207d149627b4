// Array files open from the file browser, each tab with a kernel of its own and no notebook.

import {
  ILabShell,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { MainAreaWidget, SessionContext } from "@jupyterlab/apputils";
import {
  ABCWidgetFactory,
  Base64ModelFactory,
  type DocumentRegistry,
  type IDocumentWidget,
} from "@jupyterlab/docregistry";
import { IFileBrowserFactory } from "@jupyterlab/filebrowser";
import { ServerConnection } from "@jupyterlab/services";
import { h } from "preact";
import { PoppedOut, titleOf } from "../views/panel";
import { Holder } from "./holder";
import { icon } from "./icon";
import { KernelLink } from "./link";

const NAME = "tensorlens";
const SUFFIXES = ".npy .npz .safetensors .pt .pth .ckpt .params .h5 .hdf5 .keras .gguf .onnx";
const EXTENSIONS = SUFFIXES.split(" ");
// These may be anything, so only the menu offers them.
const MAY_HOLD_ARRAYS = [...EXTENSIONS, ".bin", "index.json"];

export const files: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-tensorlens:files",
  description: "Inspects and compares array files.",
  autoStart: true,
  optional: [ILabShell, IFileBrowserFactory],
  activate(app, labShell: ILabShell | null, browsers: IFileBrowserFactory | null) {
    if (!labShell || !browsers) return;
    addViewer(app);
    addMenuItems(app, browsers);
  },
};

function tabFor(app: JupyterFrontEnd, paths: string[]): MainAreaWidget {
  const operands = paths.map((file) => ({ file, name: file.split("/").at(-1) ?? file }));
  const session = startKernel(app, titleOf(operands));
  const link = new KernelLink(session);
  const content = new Holder((visible) => h(PoppedOut, { link, operands, visible }));
  const tab = new MainAreaWidget({ content });
  tab.addClass("tensorlens-tab");
  tab.toolbar.hide();
  Object.assign(tab.title, { label: titleOf(operands), caption: paths.join(" vs "), icon });

  const { serverSettings } = app.serviceManager;
  const onLeaving = () => {
    const url = `${serverSettings.baseUrl}api/sessions/${session.session?.id}`;
    ServerConnection.makeRequest(url, { method: "DELETE", keepalive: true }, serverSettings);
  };
  addEventListener("pagehide", onLeaving);
  tab.disposed.connect(async () => {
    removeEventListener("pagehide", onLeaving);
    await session.ready; // or one that is still starting would be left running
    await session.shutdown();
    session.dispose();
  });
  return tab;
}

/** In the server's root: Python would import from a checkpoint's folder, were it started there. */
function startKernel(app: JupyterFrontEnd, title: string): SessionContext {
  const { sessions, kernelspecs } = app.serviceManager;
  const session = new SessionContext({
    sessionManager: sessions,
    specsManager: kernelspecs,
    path: `${NAME}-${Math.random().toString(36).slice(2)}`,
    name: title,
    type: NAME,
    kernelPreference: { shouldStart: true, canStart: true, autoStartDefault: true },
  });
  session.initialize();
  return session;
}

function addViewer(app: JupyterFrontEnd): void {
  class Model extends Base64ModelFactory {
    override get name() {
      return NAME;
    }
  }
  class Viewer extends ABCWidgetFactory<IDocumentWidget> {
    protected createNewWidget(context: DocumentRegistry.Context): IDocumentWidget {
      // JupyterLab would download the file, hash it and keep a copy of it, whatever its size.
      Object.assign(context, { initialize: async () => {} });
      return Object.assign(tabFor(app, [context.localPath]), { context, setFragment() {} });
    }
  }
  const { docRegistry } = app;
  const kind = { contentType: "file", fileFormat: "base64" } as const;
  docRegistry.addFileType({
    name: NAME,
    displayName: "Arrays",
    extensions: EXTENSIONS,
    icon,
    ...kind,
  });
  docRegistry.addModelFactory(new Model());
  const types = { fileTypes: [NAME], defaultFor: [NAME] };
  docRegistry.addWidgetFactory(
    new Viewer({ name: NAME, modelName: NAME, readOnly: true, ...types }),
  );
}

function addMenuItems(app: JupyterFrontEnd, browsers: IFileBrowserFactory): void {
  const selected = () => [...(browsers.tracker.currentWidget?.selectedItems() ?? [])];
  const items = [
    ["open-file", "Open in tensorlens", 1],
    ["compare-files", "Compare", 2],
  ] as const;
  for (const [name, label, count] of items) {
    const command = `${NAME}:${name}`;
    app.commands.addCommand(command, {
      label,
      icon,
      describedBy: { args: { type: "object", properties: {} } },
      isVisible: () =>
        selected().length === count &&
        selected().every(
          ({ type, name }) => type === "directory" || MAY_HOLD_ARRAYS.some((x) => name.endsWith(x)),
        ),
      execute() {
        const paths = selected().map(({ path }) => app.serviceManager.contents.localPath(path));
        const tab = tabFor(app, paths);
        app.shell.add(tab, "main");
        app.shell.activateById(tab.id);
      },
    });
    app.contextMenu.addItem({ command, selector: ".jp-DirListing-item", rank: 1.5 });
  }
}
