// Finding out whether a kernel can serve the panel, and getting it ready to.

import type { Kernel } from "@jupyterlab/services";
import { version } from "../../package.json";
import type { Status } from "../views/panel/data";

// It must not raise, which would take the place of the user's last error in %debug. It looks for
// the hook before it imports, since an unrelated package has the name tensorlens too.
const PYTHON = `
import importlib.util, json

def attach():
    importlib.invalidate_caches()
    spec = importlib.util.find_spec("tensorlens")
    code = spec and hasattr(spec.loader, "get_code") and spec.loader.get_code("tensorlens")
    if not code or "load_jupyterlab_panel" not in code.co_names:
        return {"is": "missing"}
    import tensorlens
    if tensorlens.__version__ != "${version}":
        return {"is": "mismatch", "kernel": tensorlens.__version__, "panel": "${version}"}
    tensorlens.load_jupyterlab_panel()
    return {"is": "ready"}

class Answer:
    def __repr__(self):
        try:
            return json.dumps(attach())
        except Exception as error:
            return json.dumps({"is": "failed", "message": "%s: %s" % (type(error).__name__, error)})
`;

// In a scope of its own, and as an expression, which no history, hook or transformer sees.
const EXPRESSION = `(lambda scope: __import__("builtins").exec(${JSON.stringify(PYTHON)}, scope) or scope["Answer"]())({})`;

/** Gives "waiting" if the kernel dropped the request, as it does after a cell has raised. */
export async function attach(kernel: Kernel.IKernelConnection): Promise<Status> {
  const language = (await kernel.info).language_info.name;
  if (language.toLowerCase() !== "python") return { is: "foreign", language };
  const { content } = await kernel.requestExecute({
    code: "",
    silent: true,
    store_history: false,
    stop_on_error: false,
    allow_stdin: false,
    user_expressions: { status: EXPRESSION },
  }).done;
  if (content.status.startsWith("abort")) return { is: "waiting" };
  const answers = content.status === "ok" ? content.user_expressions : undefined;
  const answer = answers?.status as { data?: Record<string, string> } | undefined;
  try {
    return JSON.parse(answer?.data?.["text/plain"] ?? "");
  } catch {
    return { is: "failed", message: "The kernel does not evaluate expressions as IPython does." };
  }
}
