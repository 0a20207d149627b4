import "./digits.css";

/** Returns where two texts of numbers first differ: 0 if their exponents do, -1 if no digit does. */
export function firstDifference(text: string, other: string): number {
  if (text === other || [text, other].some((one) => /^-?(nan|inf)$/.test(one))) return -1;
  const exponent = (written: string) => /[ep][+-]\d+$/.exec(written)?.[0];
  const point = (written: string) => written.search(/[.e]|$/);
  if (exponent(text) !== exponent(other) || point(text) !== point(other)) return 0;
  let at = 0;
  while (text[at] === other[at]) at++;
  return at;
}

/** A number's text, with its first digit that differs from `against` marked. */
export function MarkedDigits(props: { text: string; against?: string; at?: number }) {
  const { text, against = text, at = firstDifference(text, against) } = props;
  if (at < 0 || at >= text.length) return <span class="digits mono">{text}</span>;
  return (
    <span class="digits mono">
      {text.slice(0, at)}
      <mark>{text[at]}</mark>
      <span>{text.slice(at + 1)}</span>
    </span>
  );
}
