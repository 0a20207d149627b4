import "./tabs.css";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

export interface Tab {
  label: string;
  /** Called only while the tab is open, so a closed tab asks the kernel for nothing. */
  render(): ComponentChildren;
}

interface TabsProps {
  tabs: Tab[];
  /** The open tab's label, for a caller that controls it; null for none. */
  open?: string | null;
  onOpen?(label: string | null): void;
  /** All tabs start closed, and a click on the open one closes it. */
  collapsible?: boolean;
}

export function Tabs({ tabs, open, onOpen, collapsible }: TabsProps) {
  const [own, setOwn] = useState(collapsible ? null : (tabs[0]?.label ?? null));
  const current = tabs.find((tab) => tab.label === (open === undefined ? own : open));
  const choose = onOpen ?? setOwn;
  return (
    <div class="stack">
      <div class="tabs" role="tablist" onKeyDown={moveFocus}>
        {tabs.map((tab) => (
          <button
            key={tab.label}
            type="button"
            role="tab"
            aria-selected={tab === current}
            tabIndex={tab === (current ?? tabs[0]) ? 0 : -1}
            onClick={() => choose(collapsible && tab === current ? null : tab.label)}
          >
            {tab.label}
          </button>
        ))}
      </div>
      {current && (
        <div key={current.label} class="stack" role="tabpanel" aria-label={current.label}>
          {current.render()}
        </div>
      )}
    </div>
  );
}

/** A few exclusive choices, side by side. */
export function Choice<T extends string>(props: {
  label: string;
  options: readonly T[];
  value: T;
  onChange(value: NoInfer<T>): void;
}) {
  return (
    <fieldset class="choice" aria-label={props.label} onKeyDown={moveFocus}>
      {props.options.map((option) => (
        <button
          key={option}
          type="button"
          aria-pressed={option === props.value}
          tabIndex={option === props.value ? 0 : -1}
          onClick={() => props.onChange(option)}
        >
          {option}
        </button>
      ))}
    </fieldset>
  );
}

function moveFocus(event: KeyboardEvent) {
  const from = event.target as HTMLElement;
  const to = { ArrowLeft: from.previousElementSibling, ArrowRight: from.nextElementSibling }[
    event.key
  ];
  if (!(to instanceof HTMLElement)) return;
  event.preventDefault();
  to.focus();
}
