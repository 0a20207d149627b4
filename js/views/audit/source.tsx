import "./source.css";
import { useRef } from "preact/hooks";
import { useInSight } from "../../components/hooks";
import type { Line, Listing } from "./data";

interface SourceProps {
  listings: Listing[];
  culprit: number | null;
  picked: number | null;
  onPick(step: number): void;
}

/** The user's code, with the digits that survive beside each line. */
export function Source({ listings, culprit, picked, onPick }: SourceProps) {
  const hasGradients = listings.some((each) => each.lines.some((x) => x.gradientDigits !== null));
  const element = useRef<HTMLDivElement>(null);
  useInSight(element, ".culprit", culprit);
  return (
    <div class={`source ${hasGradients ? "gradients" : ""}`} ref={element}>
      {listings.map(({ label, lines }) => {
        const indent = Math.min(
          ...lines.map(({ text }) => text.search(/\S/)).filter((n) => n >= 0),
        );
        return (
          <section key={label} aria-label={label}>
            <header class="muted">
              <span>correct digits</span>
              {hasGradients && <span>gradient</span>}
              <span />
              <span>{label}</span>
            </header>
            {lines.map((line, i) => {
              const { step } = line;
              const skips = line.number > (lines[i - 1]?.number ?? Infinity) + 1;
              const isCulprit = step !== null && step === culprit;
              return (
                <button
                  key={line.number}
                  type="button"
                  class={`${isCulprit ? "culprit" : ""} ${skips ? "skips" : ""}`}
                  disabled={step === null}
                  aria-pressed={step !== null && step === picked}
                  onClick={() => step !== null && onPick(step)}
                >
                  <Digits line={line} />
                  {hasGradients && <span class="figure">{line.gradientDigits?.toFixed(1)}</span>}
                  <span class="number">{line.number}</span>
                  <code>
                    {line.text.slice(indent)}
                    {isCulprit && <b>culprit</b>}
                  </code>
                </button>
              );
            })}
          </section>
        );
      })}
    </div>
  );
}

function Digits({ line }: { line: Line }) {
  // A line that only takes views has a step in the backward pass, and none in the forward one.
  const isBackwardOnly = line.digits === null && line.gradientDigits !== null && !line.isUnchecked;
  if (line.step === null || isBackwardOnly) return <span />;
  if (line.digits === null)
    return <span class="figure">{line.isUnchecked ? "unchecked" : "?"}</span>;
  const digits = line.isEstimate ? `≈ ${Math.floor(line.digits)}` : line.digits.toFixed(1);
  const share = line.digits / line.held;
  const tone = share < 1 / 3 ? "bad" : share < 2 / 3 ? "warn" : "good";
  return (
    <span class={`meter ${tone}`}>
      <i>
        <i style={{ width: `${Math.min(100, 100 * share)}%` }} />
      </i>
      <span class="figure">{line.isExact ? "exact" : digits}</span>
    </span>
  );
}
