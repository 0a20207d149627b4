import "./repair.css";
import { useState } from "preact/hooks";
import { Prose } from "../../components/answer";
import { toClipboard } from "../../components/clipboard";
import { Note } from "../../components/note";
import { type Verdict, VerdictChip } from "../../components/verdict";
import type { ViewData, ViewProps } from "../../protocol";

interface Digits {
  label: string;
  verdict: Verdict;
  digits: number | null;
  /** How many the result's dtype holds. */
  most: number;
}

interface RepairData extends ViewData {
  ok: boolean;
  lines: string[];
  patch: string | null;
  code: string;
  audits: Digits[];
}

const KINDS: Record<string, string> = { "+": "good", "-": "bad", "@": "muted" };

export function RepairView({ data }: ViewProps<RepairData>) {
  const [copied, setCopied] = useState<boolean>();
  const [answer = "", ...notes] = data.lines;
  return (
    <div class="stack answer">
      <Note tone={data.ok ? "good" : "bad"}>
        <Prose text={answer} />
      </Note>
      {data.audits.length > 1 && <Bars audits={data.audits} />}
      {data.patch && <Diff patch={data.patch} />}
      {notes.map((line) => (
        <p key={line}>
          <Prose text={line} />
        </p>
      ))}
      {data.code && (
        <div class="row">
          <button type="button" onClick={async () => setCopied(await toClipboard(data.code))}>
            Copy the new code
          </button>
          <span class="muted" role="status">
            {copied && "Copied."}
            {copied === false && "The browser refused the clipboard, so copy it by hand."}
          </span>
        </div>
      )}
      {data.code && (
        <details open={copied === false}>
          <summary class="muted">The new code</summary>
          <pre class="patch whole">{data.code}</pre>
        </details>
      )}
    </div>
  );
}

function Bars({ audits }: { audits: Digits[] }) {
  return (
    <section class="digit-bars" aria-label="Correct digits">
      {audits.map(({ label, verdict, digits, most }) => (
        <div key={label}>
          <span class="muted">{label}</span>
          <VerdictChip verdict={verdict} />
          <span class="track">
            <span style={{ width: `${(100 * (digits ?? 0)) / most}%` }} />
          </span>
          <span>{digits === null ? "" : `${digits.toFixed(1)} of ${most.toFixed(1)} digits`}</span>
        </div>
      ))}
    </section>
  );
}

function Diff({ patch }: { patch: string }) {
  const lines = patch.trimEnd().split("\n");
  // A file starts with two lines that both give its name.
  const isName = (i: number) => lines[i]?.startsWith("+++ ") && lines[i + 1]?.startsWith("@@");
  return (
    <section class="patch mono" aria-label="Patch">
      {lines.map((line, i) => {
        if (isName(i + 1)) return null;
        if (isName(i)) return <header key={i}>{line.slice(4)}</header>;
        const from = /^@@ -(\d+)/.exec(line);
        return (
          <div key={i} class={KINDS[line[0] ?? ""]}>
            {from ? `  from line ${from[1]}` : `${line[0] ?? ""} ${line.slice(1)}`}
          </div>
        );
      })}
    </section>
  );
}
