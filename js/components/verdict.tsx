import "./verdict.css";
import type { ComponentChildren } from "preact";
import type { Tone } from "./note";
import { Tip } from "./tip";

const VERDICTS = {
  identical: ["good", "=", "The same values, whatever the library, layout or printout."],
  rounding: ["good", "≈", "No more error than these operations normally leave at this precision."],
  cast: ["warn", "↓", "A conversion threw digits away."],
  undecided: ["quiet", "?", "The evidence is not enough to tell."],
  unstable: ["bad", "!", "The maths is right, and the dtype cannot carry it."],
  undefined: ["bad", "∅", "The maths has no value here, in any precision."],
  rearranged: ["bad", "⇄", "The same values in other places."],
  different: ["bad", "≠", "Precision does not explain it."],
} satisfies Record<string, [Tone, string, string]>;

export type Verdict = keyof typeof VERDICTS;

/** From 0 for `identical` up to `different`, for sorting. */
export function severity(verdict: Verdict): number {
  return Object.keys(VERDICTS).indexOf(verdict);
}

/** A verdict as a word and a sign, so that colour is never the only cue. */
export function VerdictChip({ verdict }: { verdict: Verdict }) {
  const [tone, sign, meaning] = VERDICTS[verdict];
  return (
    <Tip text={meaning}>
      <span class={`verdict ${tone}`} data-sign={sign}>
        {verdict}
      </span>
    </Tip>
  );
}

export function VerdictBanner(props: { verdict: Verdict; children: ComponentChildren }) {
  return (
    <div class={`note banner ${VERDICTS[props.verdict][0]}`}>
      <VerdictChip verdict={props.verdict} />
      <div>{props.children}</div>
    </div>
  );
}
