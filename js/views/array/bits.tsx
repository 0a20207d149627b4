import { powerOfTwo } from "../../formats/digits";
import { decode, type Encoding, neighbour, power, storedBits } from "../../formats/encoding";
import { type Format, partText } from "../../formats/text";

interface PartProps {
  bits: bigint;
  format: Format;
  encoding: Encoding;
}

/** A float's bits by field, each with its meaning. */
export function Fields({ bits, format, encoding }: PartProps) {
  const all = partText(bits, format, "bits");
  const [start, end] = [Number(encoding.signed), format.width - storedBits(encoding)];
  const number = decode(bits, encoding);
  const field = Number.parseInt(all.slice(start, end), 2);
  const scale = number.exponent + encoding.fraction_bits;
  const normal = number.significand >= power(encoding.fraction_bits);

  let exponent = normal ? `${field} − ${encoding.bias} = ${scale}` : `${scale}`;
  let significand = encoding.explicit_one ? "" : `after an implied ${normal ? 1 : 0}.`;
  if (number.special) [exponent, significand] = [number.special, payload(bits, encoding)];
  else if (!number.significand) [exponent, significand] = ["zero", ""];
  else if (!normal) exponent += ", subnormal";

  const fields = [
    ["sign", all.slice(0, start), number.negative ? "−" : "+"],
    ["exponent", all.slice(start, end), exponent],
    ["significand", all.slice(end), significand],
  ];
  return (
    <div class="fields">
      {fields.map(
        ([name, digits, meaning]) =>
          digits && (
            <div key={name} class={name}>
              <code>{digits}</code>
              <small>
                {name} {meaning}
              </small>
            </div>
          ),
      )}
    </div>
  );
}

function payload(bits: bigint, { fraction_bits, specials }: Encoding): string {
  const quiet = fraction_bits ? power(fraction_bits - 1) : 0n;
  if (specials !== "ieee" || bits % power(fraction_bits) === 0n) return "";
  return `${bits & quiet ? "quiet" : "signalling"}, payload 0x${(bits % quiet).toString(16)}`;
}

export function Neighbour({ direction, ...part }: PartProps & { direction: 1n | -1n }) {
  const next = neighbour(part.bits, part.encoding, direction);
  if (!next) return <span class="muted">none</span>;
  return (
    <>
      <code>{partText(next.bits, part.format, "shortest")}</code>{" "}
      {next.gap !== undefined && (
        <span class="muted gap">
          gap 2<sup>{next.gap}</sup> {powerOfTwo(next.gap)}
        </span>
      )}
    </>
  );
}
