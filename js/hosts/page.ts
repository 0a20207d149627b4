import { mount } from "../mount";
import { Unavailable } from "../protocol";

/** Replaces a static page's script-free fallback with the view of its embedded data. */
export function mountPage(element: HTMLElement, json: string): void {
  const view = JSON.parse(json);
  element.replaceChildren();
  mount(element, {
    view,
    live: false,
    request: () => Promise.reject(new Unavailable("This needs a kernel, and this page has none.")),
    select: () => {},
    subscribe: () => () => {},
  });
}
