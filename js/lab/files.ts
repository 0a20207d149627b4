// Array files open from the file browser, each tab with a kernel of its own and no notebook.

import {
  ILabShell,
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { type MainAreaWidget, SessionContext, WidgetTracker } from "@jupyterlab/apputils";
import {
  ABCWidgetFactory,
  Base64ModelFactory,
  type DocumentRegistry,
  type IDocumentWidget,
} from "@jupyterlab/docregistry";
import { IFileBrowserFactory } from "@jupyterlab/filebrowser";
import { ServerConnection } from "@jupyterlab/services";
import { titleOf } from "../views/panel";
import { icon } from "./icon";
import { KernelLink } from "./link";
import { restorable, tabOf } from "./tabs";

const NAME = "tensorlens";
const SUFFIXES = ".npy .npz .safetensors .pt .pth .ckpt .params .h5 .hdf5 .keras .gguf .onnx";
const EXTENSIONS = SUFFIXES.split(" ");
// These may be anything, so only the menu offers them.
const MAY_HOLD_ARRAYS = [...EXTENSIONS, ".bin", "index.json"];

export const files: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-tensorlens:files",
  description: "Inspects and compares array files.",
  autoStart: true,
  optional: [ILabShell, IFileBrowserFactory, ILayoutRestorer],
  activate(
    app,
    labShell: ILabShell | null,
    browsers: IFileBrowserFactory | null,
    restorer: ILayoutRestorer | null,
  ) {
    if (!labShell || !browsers) return;
    addViewer(app, restorer);
    const show = restorable(app, restorer, "files", (args: { paths: string[] }) => {
      const tab = tabFor(app, args.paths);
      app.shell.add(tab, "main");
      return { tab, args: () => args };
    });
    addMenuItems(app, browsers, (paths) => show({ paths }));
  },
};

function tabFor(app: JupyterFrontEnd, paths: string[]): MainAreaWidget {
  const operands = paths.map((file) => ({ file, name: file.split("/").at(-1) ?? file }));
  const session = startKernel(app, titleOf(operands));
  const titles = { label: titleOf(operands), caption: paths.join(" vs ") };
  const tab = tabOf(new KernelLink(session), operands, titles);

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

function addViewer(app: JupyterFrontEnd, restorer: ILayoutRestorer | null): void {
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
  const viewer = new Viewer({ name: NAME, modelName: NAME, readOnly: true, ...types });
  docRegistry.addWidgetFactory(viewer);
  const tracker = new WidgetTracker<IDocumentWidget>({ namespace: `${NAME}-file` });
  viewer.widgetCreated.connect((_, tab) => tracker.add(tab));
  restorer?.restore(tracker, {
    command: "docmanager:open",
    args: ({ context }) => ({ path: context.path, factory: NAME }),
    name: ({ context }) => context.path,
  });
}

function addMenuItems(
  app: JupyterFrontEnd,
  browsers: IFileBrowserFactory,
  show: (paths: string[]) => void,
): void {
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
      execute: () =>
        show(selected().map(({ path }) => app.serviceManager.contents.localPath(path))),
    });
    app.contextMenu.addItem({ command, selector: ".jp-DirListing-item", rank: 1.5 });
  }
}
