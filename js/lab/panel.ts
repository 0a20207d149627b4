// The side panel's place in JupyterLab: which session it follows, its tabs, and its commands.

import {
  ILabShell,
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette, type ISessionContext } from "@jupyterlab/apputils";
import { IConsoleTracker } from "@jupyterlab/console";
import { INotebookTracker } from "@jupyterlab/notebook";
import { h } from "preact";
import { NoSession, Panel, titleOf } from "../views/panel";
import type { Link, Operand } from "../views/panel/data";
import { PanelState } from "../views/panel/state";
import { addCommands } from "./commands";
import { Holder } from "./holder";
import { icon } from "./icon";
import { KernelLink } from "./link";
import { restorable, tabOf } from "./tabs";

const ID = "tensorlens-panel";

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

  const stateOf = (session: ISessionContext) => {
    const state = states.get(session) ?? new PanelState(new KernelLink(session));
    states.set(session, state);
    return state;
  };
  const current = () => followed && stateOf(followed);

  const makeTab = ({ path, operands }: { path: string; operands: Operand[] }) => {
    const isIt = (owner: { sessionContext: ISessionContext }) => owner.sessionContext.path === path;
    const session = [
      followed,
      (notebooks?.find(isIt) ?? consoles?.find(isIt))?.sessionContext,
    ].find((each) => each?.path === path);
    if (!session) return undefined;
    const { link } = stateOf(session);
    const titles = () => ({
      label: `${titleOf(operands)} in ${link.name}`,
      caption: `${titleOf(operands)} in ${link.path}`,
    });
    const tab = tabOf(link, operands, titles());
    const unsubscribe = link.subscribe(() => Object.assign(tab.title, titles()));
    tab.disposed.connect(unsubscribe);
    // Notebook 7 has room for only one widget in its main area.
    app.shell.add(tab, labShell ? "main" : "down", { mode: "split-bottom" });
    if (!tab.parent) app.shell.add(tab, "left"); // its first releases have no area below
    return { tab, args: () => ({ path: link.path, operands }) };
  };
  const ready = Promise.all([notebooks?.restored, consoles?.restored]);
  const showTab = restorable(app, restorer, "view", makeTab, ready);
  const popOut = ({ path }: Link, operands: Operand[]) => showTab({ path, operands });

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
