import type { Message } from "@lumino/messaging";
import { Widget } from "@lumino/widgets";
import { type ComponentChild, h } from "preact";
import { useReducer } from "preact/hooks";
import { mountTree } from "../mount";

/** A widget that shows components, from when it is first seen, and tells them whether it is. */
export class Holder extends Widget {
  private unmount?: () => void;
  private redraw?: () => void;

  constructor(private readonly draw: (visible: boolean) => ComponentChild) {
    super();
    this.node.style.background = "var(--jp-layout-color0)";
    this.node.tabIndex = -1;
  }

  override processMessage(message: Message): void {
    super.processMessage(message);
    if (/^after-(attach|detach|show|hide)$/.test(message.type)) this.refresh();
  }

  refresh(): void {
    this.redraw?.();
    if (this.unmount || !this.isVisible) return;
    const Content = () => {
      const [, redraw] = useReducer((n: number, _: undefined) => n + 1, 0);
      this.redraw = () => redraw(undefined);
      return this.draw(this.isVisible);
    };
    this.unmount = mountTree(this.node, h(Content, null));
    // The host is a size container, and so what the panel's absolute position refers to.
    (this.node.firstElementChild as HTMLElement).style.height = "100%";
  }

  override dispose(): void {
    this.unmount?.();
    super.dispose();
  }

  protected override onActivateRequest(): void {
    const root = this.node.firstElementChild?.shadowRoot;
    (root?.querySelector<HTMLElement>("[role=tree]") ?? this.node).focus();
  }
}
