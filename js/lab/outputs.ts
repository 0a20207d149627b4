// Shows a cell's output from what the notebook saved, so that it needs no kernel to be read.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import type { ISessionContext } from "@jupyterlab/apputils";
import { IConsoleTracker } from "@jupyterlab/console";
import { INotebookTracker } from "@jupyterlab/notebook";
import type { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel } from "@lumino/widgets";
import { mount } from "../mount";
import { type SavedOutput, WidgetLine } from "./widgetline";

// A later format takes another name, so that this renderer leaves it to the widget or the HTML.
const MIME_TYPE = "application/vnd.tensorlens.v1+json";
const WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json";
const RANK = -20; // ipywidgets' renderer has -10, and the lowest wins

class Output extends Panel implements IRenderMime.IRenderer {
  private clear = () => {};

  constructor(
    private readonly session: ISessionContext,
    private readonly renderers: IRenderMimeRegistry,
  ) {
    super();
    this.addClass("mathjax_ignore");
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.clear();
    const saved = model.data[MIME_TYPE] as unknown as SavedOutput;
    const line = new WidgetLine(this.session, saved);
    const unmount = mount(this.node, line.source);
    let shown = true;
    this.clear = () => {
      shown = false;
      unmount();
      line.dispose();
      for (const child of [...this.widgets]) child.dispose();
    };
    // The user's own widget has traits and a layout, so it takes over if it is still there.
    if (saved.ownWidget && model.trusted && this.renderers.getFactory(WIDGET_MIME_TYPE)) {
      line.kernel().then((kernel) => (kernel && shown ? this.showWidget(model) : undefined));
    }
  }

  private showWidget(model: IRenderMime.IMimeModel): Promise<void> {
    this.clear();
    const widget = this.renderers.createRenderer(WIDGET_MIME_TYPE);
    this.addWidget(widget);
    return widget.renderModel(model);
  }

  override dispose(): void {
    this.clear();
    super.dispose();
  }
}

function teach(renderers: IRenderMimeRegistry, session: ISessionContext): void {
  const createRenderer = () => new Output(session, renderers);
  // Safe in an untrusted notebook: the data holds no code, and views write it only as text.
  renderers.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer }, RANK);
}

export const outputs: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-tensorlens:outputs",
  description: "Shows tensorlens's outputs, with or without the kernel that made them.",
  autoStart: true,
  optional: [INotebookTracker, IConsoleTracker],
  activate(_, notebooks: INotebookTracker | null, consoles: IConsoleTracker | null) {
    notebooks?.widgetAdded.connect((_, { content, sessionContext }) =>
      teach(content.rendermime, sessionContext),
    );
    consoles?.widgetAdded.connect((_, { console, sessionContext }) =>
      teach(console.rendermime, sessionContext),
    );
  },
};
