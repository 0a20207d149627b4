// Every widget carries this file, so it only fetches the script that they all share.

import type { RenderProps } from "@anywidget/types";
import type * as Views from "./index";

type Loaded = Map<string, Promise<{ default: typeof Views }>>;

function load(script: string) {
  const scope = globalThis as { tensorlensScripts?: Loaded };
  scope.tensorlensScripts ??= new Map();
  let loaded = scope.tensorlensScripts.get(script);
  if (!loaded) {
    const code = new Blob([script, ";export default tensorlens"], { type: "text/javascript" });
    const url = URL.createObjectURL(code);
    loaded = import(url).finally(() => URL.revokeObjectURL(url));
    scope.tensorlensScripts.set(script, loaded);
  }
  return loaded;
}

export default {
  async render({ model, el }: RenderProps) {
    const id = model.get("_shared").replace("IPY_MODEL_", "");
    const shared = await model.widget_manager.get_model(id);
    return (await load(shared.get("script"))).default.mountWidget(el, model, shared);
  },
};
