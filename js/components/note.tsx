import "./note.css";
import type { ComponentChildren } from "preact";
import { Unavailable } from "../protocol";
import type { Answer } from "./hooks";

export type Tone = "good" | "warn" | "bad" | "quiet";

export function Note({ tone = "warn", children }: { tone?: Tone; children: ComponentChildren }) {
  return (
    <div class={`note ${tone}`} role="status">
      {children}
    </div>
  );
}

/** What stands in for an answer that has not come: its progress, or why it will not. */
export function Pending({ answer, onStop }: { answer: Answer<unknown>; onStop?: () => void }) {
  const { error, progress } = answer;
  if (error)
    return <Note tone={error instanceof Unavailable ? "quiet" : "bad"}>{error.message}</Note>;
  if (progress === undefined) return <p class="muted pending">Working…</p>;
  return (
    <div class="row">
      <progress value={progress} aria-label="Progress" />
      <span class="muted">{Math.floor(100 * progress)}%</span>
      {onStop && (
        <button type="button" onClick={onStop}>
          Stop
        </button>
      )}
    </div>
  );
}
