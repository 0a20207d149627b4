import "./theme.css";
import { type ComponentChild, render } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { Note } from "./components/note";
import { Registry, View } from "./components/view";
import { Watched } from "./components/watch";
import type { DataSource } from "./protocol";
import { VIEWS } from "./views";

/** Shows a source's view inside `element`, and returns the function that removes it. */
export function mount(element: HTMLElement, source: DataSource): () => void {
  return mountTree(element, <Root source={source} />);
}

/** Shows any components with the views' styles, as `mount` does. */
export function mountTree(element: HTMLElement, tree: ComponentChild): () => void {
  const host = element.appendChild(document.createElement("div"));
  host.className = "tensorlens";
  // JupyterLab cannot see into a shadow root, and would take typing for its own shortcuts.
  host.addEventListener("keydown", (event) => {
    const runsCell = event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey);
    const saves = event.key === "s" && (event.ctrlKey || event.metaKey);
    const opensPalette =
      event.code === "KeyC" && event.shiftKey && (event.ctrlKey || event.metaKey);
    if (!runsCell && !saves && !opensPalette) event.stopPropagation();
  });
  const shadow = host.attachShadow({ mode: "open" });
  shadow.appendChild(document.createElement("style")).textContent = TENSORLENS_STYLES;
  const root = shadow.appendChild(document.createElement("div"));
  root.className = "root";
  render(tree, root);
  return () => {
    render(null, root);
    host.remove();
  };
}

export function Root({ source }: { source: DataSource }) {
  const [waiting, setWaiting] = useState(false);
  const [failure] = useErrorBoundary((error) => console.error(error));
  useEffect(
    () =>
      source.subscribe((event) => {
        if (event.type === "waiting") setWaiting(event.waiting);
      }),
    [source],
  );
  if (failure) return <Note tone="bad">This view failed: {String(failure)}</Note>;
  return (
    <Registry.Provider value={VIEWS}>
      <Watched source={source}>
        <View data={source.view} source={source} />
      </Watched>
      {waiting && <Note tone="quiet">Waiting for the kernel…</Note>}
    </Registry.Provider>
  );
}
