import { useMemo, useState } from "preact/hooks";
import { px } from "../../components/pixels";
import { count } from "../../formats/words";
import { type Picture, partsOf, type Subtree, termsOf } from "./data";

const SHOWN = 2; // parts at the start of a long list, beside its last
const MORE = 32;
const LISTED = 3;
const INDENT = 14;
const OPEN_DEPTH = 4;

interface BranchProps {
  picture: Picture;
  tree: Subtree;
  total: number;
  depth: number;
  /** It lies on the path of first parts, which starts open. */
  leads: boolean;
}

/** A sum and, once opened, its parts in the order in which they are added. */
export function Branch({ picture, tree, total, depth, leads }: BranchProps) {
  const { patterns, bias } = picture;
  const pattern = patterns[tree.pattern];
  const parts = useMemo(() => partsOf(patterns, tree), [patterns, tree.pattern, tree.first]);
  const terms = useMemo(() => termsOf(patterns, tree), [patterns, tree.pattern, tree.first]);
  const isFlat = parts.length === terms.length;
  const [open, setOpen] = useState(leads && depth < OPEN_DEPTH && (!isFlat || !depth));
  const [shown, setShown] = useState(SHOWN);
  const hidden = parts.length - shown - 1;
  const branch = (part: Subtree) => (
    <Branch
      key={part.first}
      {...{ picture, total }}
      tree={part}
      depth={depth + 1}
      leads={leads && part === parts[0]}
    />
  );
  const name = (term: number) => (term === bias ? "bias" : String(term));
  return (
    <>
      <div class="branch">
        <div style={px({ paddingLeft: depth * INDENT })}>
          {parts.length ? (
            <button type="button" aria-expanded={open} onClick={() => setOpen(!open)}>
              {pattern?.label}
            </button>
          ) : (
            <span class="leaf">{tree.first === bias ? "the bias" : "one term"}</span>
          )}
        </div>
        <span class="mono muted">{listed(isFlat ? terms : sorted(terms), name)}</span>
        <Strip terms={terms} total={total} />
      </div>
      {open && (hidden > 1 ? parts.slice(0, shown) : parts).map(branch)}
      {open && hidden > 1 && (
        <>
          <div class="branch">
            <div style={px({ paddingLeft: (depth + 2) * INDENT })}>
              <button type="button" class="link" onClick={() => setShown(shown + MORE)}>
                {count(hidden)} more
              </button>
            </div>
          </div>
          {parts.slice(-1).map(branch)}
        </>
      )}
    </>
  );
}

function sorted(terms: number[]): number[] {
  return [...terms].sort((a, b) => a - b);
}

/** An even progression ends in its last term. Any other list says only that there are more. */
function listed(terms: number[], name: (term: number) => string): string {
  if (terms.length <= LISTED + 2) return terms.map(name).join(", ");
  const [first = 0, second = 0] = terms;
  const last = name(terms.at(-1) ?? 0);
  if (last === "bias") return `${listed(terms.slice(0, -1), name)}, bias`;
  const isEven = terms.every((term, k) => term === first + k * (second - first));
  if (isEven && second - first === 1) return `${first} to ${last}`;
  const start = terms.slice(0, LISTED).map(name).join(", ");
  return isEven ? `${start} … ${last}` : `${start} and ${count(terms.length - LISTED)} more`;
}

/** Where some terms lie among all of them. */
function Strip({ terms, total }: { terms: number[]; total: number }) {
  const d = useMemo(() => {
    const spans: [number, number][] = [];
    for (const term of sorted(terms)) {
      const last = spans.at(-1);
      if (last?.[1] === term) last[1]++;
      else spans.push([term, term + 1]);
    }
    const thinnest = total / 600;
    return spans
      .map(([from, to]) => `M${from} 0h${Math.max(to - from, thinnest)}v1H${from}z`)
      .join("");
  }, [terms, total]);
  return (
    <svg class="strip" viewBox={`0 0 ${total} 1`} preserveAspectRatio="none" aria-hidden="true">
      <path d={d} />
    </svg>
  );
}
