import "./histogram.css";
import { useState } from "preact/hooks";
import { count, plural, share } from "../formats/words";
import { px } from "./pixels";

export interface Bar {
  /** What the bar holds, in words: "0.5 ≤ x < 1". */
  label: string;
  count: number;
  /** Written under the bar. Give a few bars one, or all where there are few. */
  tick?: string;
  /** Drawn in the warning colour. */
  marked?: boolean;
}

interface HistogramProps {
  label: string;
  bars: Bar[];
  /** Written under the two ends of the axis. */
  ends?: [string, string];
  /** Heights by the logarithm of the count. A bar that is not empty always shows. */
  log?: boolean;
}

export function Histogram({ label, bars, ends, log }: HistogramProps) {
  const [at, setAt] = useState<number>();
  const total = bars.reduce((sum, bar) => sum + bar.count, 0);
  const tallest = Math.max(1, ...bars.map((bar) => bar.count));
  const scale = log ? Math.log1p : Number;
  const bar = at === undefined ? undefined : bars[at];
  const reading =
    bar && `${bar.label}: ${plural(bar.count, "value")} (${share(bar.count, total || 1)})`;
  const step = (event: KeyboardEvent) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    setAt(Math.max(0, Math.min(bars.length - 1, (at ?? -1) + by)));
  };
  return (
    <figure
      class="histogram"
      style={px({ maxWidth: Math.min(640, Math.max(260, 64 * bars.length)) })}
    >
      <div
        class="bars"
        role="slider"
        tabIndex={0}
        aria-label={label}
        aria-valuemin={0}
        aria-valuemax={bars.length - 1}
        aria-valuenow={at ?? 0}
        aria-valuetext={reading}
        onKeyDown={step}
        onPointerLeave={() => setAt(undefined)}
      >
        {bars.map((bar, i) => (
          <div key={bar.label} class={i === at ? "at" : ""} onPointerEnter={() => setAt(i)}>
            {bar.count > 0 && (
              <i
                class={bar.marked ? "marked" : ""}
                style={{ height: `${(100 * scale(bar.count)) / scale(tallest)}%` }}
              />
            )}
            {bar.tick && <span class="mono">{bar.tick}</span>}
          </div>
        ))}
      </div>
      <div class="ends mono muted">
        <span>{ends?.[0]}</span>
        <span>{ends?.[1]}</span>
      </div>
      <figcaption class={reading ? "" : "muted"}>
        {reading ?? `The tallest bar holds ${count(tallest)} of ${plural(total, "value")}.`}
      </figcaption>
    </figure>
  );
}
