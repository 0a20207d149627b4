// The entry point of views.js.

export { mountPage } from "./page";
export { mountWidget } from "./widget";
