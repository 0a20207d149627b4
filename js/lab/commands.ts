import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { ICommandPalette } from "@jupyterlab/apputils";
import type { Link, Operand } from "../views/panel/data";
import type { PanelState } from "../views/panel/state";

interface Controls {
  open(): void;
  /** Of the followed notebook or console. Having it asks nothing of the kernel. */
  current(): PanelState | undefined;
  popOut(link: Link, operands: Operand[]): void;
}

export function addCommands(
  app: JupyterFrontEnd,
  palette: ICommandPalette | null,
  { open, current, popOut }: Controls,
): void {
  /** `action` returns what the command would do now, if it can do anything. */
  const add = (
    name: string,
    label: string,
    action: (state?: PanelState) => (() => unknown) | undefined | false,
    isToggled?: () => boolean,
  ) => {
    const command = `tensorlens:${name}`;
    app.commands.addCommand(command, {
      label,
      describedBy: { args: { type: "object", properties: {} } },
      isEnabled: () => !!action(current()),
      isToggled,
      execute: () => (action(current()) || undefined)?.(),
    });
    palette?.addItem({ command, category: "tensorlens" });
  };
  const showing = (tab: PanelState["tab"]) => (state?: PanelState) => () => {
    state?.set({ tab });
    open();
  };

  add("show-arrays", "Show Arrays", showing("Arrays"));
  add("show-memory", "Show Memory Map", showing("Memory"));
  add("refresh", "Refresh Arrays", (state) => state?.tree && (() => state.refreshAll()));
  add(
    "track",
    "Track Dtype Lineage",
    (state) =>
      state &&
      (() => {
        open();
        state.toggleTracking();
      }),
    () => !!current()?.tracking,
  );
  add("pin", "Pin a Copy of the Chosen Array", (state) => {
    const [only, other] = state?.tree ? state.chosen : [];
    return only && !other && "path" in only && (() => state?.pin(only.path));
  });
  add("drop-pins", "Drop All Pins", (state) => {
    const pins = state?.tree?.pins ?? [];
    return pins.length > 0 && (() => Promise.all(pins.map(({ key }) => state?.unpin(key))));
  });
  add("pop-out", "Open the Chosen Arrays in a Tab", (state) => {
    return state?.tree && state.chosen.length > 0 && (() => popOut(state.link, state.chosen));
  });
}
