import "./answer.css";
import { type Verdict, VerdictBanner } from "./verdict";

/** Text in which `backticks` mark code. */
export function Prose({ text }: { text: string }) {
  const parts = text.split("`");
  if (parts.length % 2 === 0) return <>{text}</>;
  return <>{parts.map((part, i) => (i % 2 ? <code key={part}>{part}</code> : part))}</>;
}

/** A summary: the answer in a banner, then the evidence and what to do. */
export function Answer({ verdict, lines }: { verdict: Verdict; lines: string[] }) {
  // The banner shows the verdict itself, so the sentence need not start with it.
  const first = (lines[0] ?? "").replace(/^\w+(\. |, )/, "");
  return (
    <div class="stack answer">
      <VerdictBanner verdict={verdict}>
        <Prose text={first} />
      </VerdictBanner>
      {lines.slice(1).map((line) => (
        <p key={line}>
          <Prose text={line} />
        </p>
      ))}
    </div>
  );
}
