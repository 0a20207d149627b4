import type { AnyModel } from "@anywidget/types";
import { mount } from "../mount";
import type { Params, Reply, SourceEvent } from "../protocol";
import { Requests } from "./requests";

export function mountWidget(element: HTMLElement, model: AnyModel, shared: AnyModel): () => void {
  const listeners = new Set<(event: SourceEvent) => void>();
  const emit = (event: SourceEvent) => {
    for (const listener of [...listeners]) listener(event);
  };
  const requests = new Requests((question) => {
    // After a restart, or in a saved copy of the widget, a message would vanish without a word.
    if ((shared as { comm_live?: boolean }).comm_live === false) throw new Error("no kernel");
    model.send(question);
  }, emit);
  let selected: Params | undefined;

  const onReply = (reply: Reply) => requests.receive(reply);
  const onRan = () => emit({ type: "ran" });
  const onSelection = () => {
    const selection = model.get("selection");
    if (selection !== selected) emit({ type: "selection", selection });
  };
  model.on("msg:custom", onReply);
  model.on("change:selection", onSelection);
  shared.on("msg:custom", onRan);

  const unmount = mount(element, {
    view: model.get("_first_view"),
    live: true,
    request: (method, params, options) => requests.ask(method, params, options),
    select(selection) {
      selected = selection;
      model.set("selection", selection);
      model.save_changes();
    },
    subscribe(listener) {
      listeners.add(listener);
      listener({ type: "selection", selection: model.get("selection") });
      return () => listeners.delete(listener);
    },
  });

  return () => {
    unmount();
    model.off("msg:custom", onReply);
    model.off("change:selection", onSelection);
    shared.off("msg:custom", onRan);
  };
}
