import "./tip.css";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";

const MARGIN = 6;

/** Something that explains itself on hover and on keyboard focus. */
export function Tip(props: { text: string; class?: string; children: ComponentChildren }) {
  const [open, setOpen] = useState(false);
  const anchor = useRef<HTMLButtonElement>(null);
  const bubble = useRef<HTMLSpanElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    if (!open || !anchor.current || !bubble.current) return;
    // A popover lies above the page, so the cell's edges do not clip it.
    bubble.current.showPopover();
    const from = anchor.current.getBoundingClientRect();
    const { width, height } = bubble.current.getBoundingClientRect();
    const fitsBelow = from.bottom + height + 2 * MARGIN < innerHeight;
    bubble.current.style.left = `${Math.max(MARGIN, Math.min(from.left, innerWidth - width - MARGIN))}px`;
    bubble.current.style.top = `${fitsBelow ? from.bottom + MARGIN : from.top - height - MARGIN}px`;
  }, [open]);
  return (
    <>
      <button
        type="button"
        ref={anchor}
        class={`tipped ${props.class ?? ""}`}
        aria-describedby={open ? id : undefined}
        onPointerEnter={() => setOpen(true)}
        onPointerLeave={() => setOpen(false)}
        onFocus={() => setOpen(true)}
        onBlur={() => setOpen(false)}
        onKeyDown={(event) => event.key === "Escape" && setOpen(false)}
      >
        {props.children}
      </button>
      {open && (
        <span ref={bubble} id={id} class="tip" role="tooltip" popover="manual">
          {props.text}
        </span>
      )}
    </>
  );
}

export interface BadgeData {
  label: string;
  explanation: string;
  warning?: boolean;
}

export function Badge({ label, explanation, warning }: BadgeData) {
  return (
    <Tip text={explanation} class={warning ? "badge warn" : "badge"}>
      {label}
    </Tip>
  );
}

export function Badges({ badges }: { badges: BadgeData[] }) {
  return (
    <>
      {badges.map((badge) => (
        <Badge key={badge.label} {...badge} />
      ))}
    </>
  );
}
