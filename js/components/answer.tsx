import "./answer.css";
import { type Verdict, VerdictBanner } from "./verdict";

/** Text in which `backticks` mark code. */
export function Prose({ text }: { text: string }) {
  const parts = text.split("`");
  if (parts.length % 2 === 0) return <Figures text={text} />;
  return (
    <>
      {parts.map((part, i) =>
        i % 2 ? <code key={i}>{part}</code> : <Figures key={i} text={part} />,
      )}
    </>
  );
}

/** A browser would break a line at the minus sign of an exponent. */
export function Figures({ text }: { text: string }) {
  const parts = text.split(/(-?\d[\d.]*e-\d+)/);
  return (
    <>
      {parts.map((part, i) =>
        i % 2 ? (
          <span key={i} class="unbroken">
            {part}
          </span>
        ) : (
          part
        ),
      )}
    </>
  );
}

function paragraph(line: string) {
  return (
    <p key={line}>
      <Prose text={line} />
    </p>
  );
}

/** A summary: the answer in a banner, then the evidence and what to do. */
export function Answer(props: { verdict: Verdict; lines: string[]; method?: string[] }) {
  const { verdict, lines, method = [] } = props;
  // The banner shows the verdict itself, so the sentence need not start with it.
  const first = (lines[0] ?? "").replace(/^\w+(\. |, )/, "");
  return (
    <div class="stack answer">
      <VerdictBanner verdict={verdict}>
        <Prose text={first} />
      </VerdictBanner>
      {lines.slice(1).map(paragraph)}
      {method.length > 0 && (
        <details class="muted">
          <summary>How this was judged</summary>
          {method.map(paragraph)}
        </details>
      )}
    </div>
  );
}
