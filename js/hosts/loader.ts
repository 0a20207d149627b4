// Every widget carries this file, so it only fetches the script that they all share.

import type { RenderProps } from "@anywidget/types";
import { fromBase64 } from "../formats/words";
import type * as Views from "./index";

async function unpack(packed: string): Promise<{ default: typeof Views }> {
  const zipped = new Blob([fromBase64(packed)]).stream();
  const script = await new Response(zipped.pipeThrough(new DecompressionStream("gzip"))).text();
  const code = new Blob([script, ";export default tensorlens"], { type: "text/javascript" });
  const url = URL.createObjectURL(code);
  return import(url).finally(() => URL.revokeObjectURL(url));
}

function load(packed: string) {
  const scope = globalThis as { tensorlensScripts?: Map<string, ReturnType<typeof unpack>> };
  scope.tensorlensScripts ??= new Map();
  const loaded = scope.tensorlensScripts.get(packed) ?? unpack(packed);
  scope.tensorlensScripts.set(packed, loaded);
  return loaded;
}

export default {
  async render({ model, el }: RenderProps) {
    const id = model.get("_shared").replace("IPY_MODEL_", "");
    const shared = await model.widget_manager.get_model(id);
    return (await load(shared.get("script"))).default.mountWidget(el, model, shared);
  },
};
