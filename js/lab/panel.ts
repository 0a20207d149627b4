// The side panel's place in JupyterLab: which session it follows, its tabs, and its commands.

import {
  ILabShell,
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette, type ISessionContext, MainAreaWidget } from "@jupyterlab/apputils";
import { IConsoleTracker } from "@jupyterlab/console";
import { INotebookTracker } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { h } from "preact";
import { NoSession, Panel, PoppedOut, titleOf } from "../views/panel";
import type { Link, Operand } from "../views/panel/data";
import { PanelState } from "../views/panel/state";
import { addCommands } from "./commands";
import { Holder } from "./holder";
import { KernelLink } from "./link";

const ID = "tensorlens-panel";

const icon = new LabIcon({
  name: "tensorlens:panel",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M2 2h5v5H2zM8.5 2h5v5h-5zM15 2h5v5h-5z
      M2 8.5h5v5H2zM2 15h5v5H2zM14.5 8.5a6 6 0 1 0 3.3 11l3.7 3.7 1.7-1.7-3.7-3.7
      a6 6 0 0 0-5-9.3zm0 2.2a3.8 3.8 0 1 1 0 7.6 3.8 3.8 0 0 1 0-7.6z"/></svg>`,
});

export const panel: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-tensorlens:panel",
  description: "Lists the arrays of the active notebook or console.",
  autoStart: true,
  optional: [INotebookTracker, IConsoleTracker, ICommandPalette, ILayoutRestorer, ILabShell],
  activate,
};

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker | null,
  consoles: IConsoleTracker | null,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  labShell: ILabShell | null,
): void {
  const states = new WeakMap<ISessionContext, PanelState>();
  let followed: ISessionContext | undefined;

  const current = () => {
    if (followed && !states.has(followed)) {
      states.set(followed, new PanelState(new KernelLink(followed)));
    }
    return followed && states.get(followed);
  };

  const popOut = (link: Link, operands: Operand[]) => {
    const content = new Holder((visible) => h(PoppedOut, { link, operands, visible }));
    const tab = new MainAreaWidget({ content });
    tab.addClass("tensorlens-tab");
    tab.toolbar.hide();
    tab.title.label = titleOf(operands);
    tab.title.caption = `${titleOf(operands)} in ${link.name}`;
    tab.title.icon = icon;
    // Notebook 7 has room for only one widget in its main area.
    app.shell.add(tab, labShell ? "main" : "down", { mode: "split-bottom" });
    if (!tab.parent) app.shell.add(tab, "left"); // its first releases have no area below
    app.shell.activateById(tab.id);
  };

  const side = new Holder((visible) => {
    const state = current();
    return state ? h(Panel, { key: state, state, visible, popOut }) : h(NoSession, null);
  });
  side.id = ID;
  side.title.icon = icon;
  side.title.caption = "Arrays (tensorlens)";
  side.node.style.minWidth = "var(--jp-sidebar-min-width, 250px)";
  app.shell.add(side, "right", { rank: 200 });
  restorer?.add(side, ID);

  // Another kind of tab, such as one that was popped out, leaves the panel where it was.
  const follow = () => {
    const candidates = [notebooks?.currentWidget, consoles?.currentWidget];
    const active = candidates.find((each) => each && each === app.shell.currentWidget);
    const sessions = [
      active?.sessionContext,
      followed,
      ...candidates.map((c) => c?.sessionContext),
    ];
    const next = sessions.find((session) => session && !session.isDisposed);
    if (next === followed) return;
    followed?.disposed.disconnect(follow);
    next?.disposed.connect(follow);
    followed = next;
    side.refresh();
  };
  notebooks?.currentChanged.connect(follow);
  consoles?.currentChanged.connect(follow);
  labShell?.currentChanged.connect(follow);
  follow();

  addCommands(app, palette, {
    open: () => app.shell.activateById(ID),
    current,
    popOut,
  });
}
