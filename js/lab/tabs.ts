// Views in tabs of their own, which come back with the workspace.

import type { ILayoutRestorer, JupyterFrontEnd } from "@jupyterlab/application";
import { MainAreaWidget, WidgetTracker } from "@jupyterlab/apputils";
import { h } from "preact";
import { PoppedOut } from "../views/panel";
import type { Link, Operand } from "../views/panel/data";
import { Holder } from "./holder";
import { icon } from "./icon";

export function tabOf(link: Link, operands: Operand[], titles: { label: string; caption: string }) {
  const content = new Holder((visible) => h(PoppedOut, { link, operands, visible }));
  const tab = new MainAreaWidget({ content });
  tab.addClass("tensorlens-tab");
  tab.toolbar.hide();
  Object.assign(tab.title, { ...titles, icon });
  return tab;
}

/**
 * Returns the function that shows the tab for some arguments, and `make`s it if there is none.
 * `args` gives a tab's arguments as they are now, since its notebook may have been renamed.
 */
export function restorable<Args extends object>(
  app: JupyterFrontEnd,
  restorer: ILayoutRestorer | null,
  name: string,
  make: (args: Args) => { tab: MainAreaWidget; args(): Args } | undefined,
  when?: Promise<unknown>,
): (args: Args) => void {
  const command = `tensorlens:restore-${name}`;
  const tracker = new WidgetTracker<MainAreaWidget>({ namespace: `tensorlens-${name}` });
  const made = new WeakMap<MainAreaWidget, () => Args>();
  const keyOf = (tab: MainAreaWidget) => JSON.stringify(made.get(tab)?.());
  const open = (args: Args) => {
    const known = tracker.find((tab) => keyOf(tab) === JSON.stringify(args));
    const fresh = known ? undefined : make(args);
    if (fresh) {
      made.set(fresh.tab, fresh.args);
      tracker.add(fresh.tab);
      fresh.tab.title.changed.connect(() => tracker.save(fresh.tab));
    }
    return known ?? fresh?.tab;
  };
  app.commands.addCommand(command, {
    describedBy: { args: { type: "object" } },
    execute: (args) => void open(args as Args),
  });
  restorer?.restore(tracker, { command, args: (tab) => JSON.parse(keyOf(tab)), name: keyOf, when });
  return (args) => {
    const tab = open(args);
    if (tab) app.shell.activateById(tab.id);
  };
}
