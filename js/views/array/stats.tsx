import { Whole } from "../../components/fresh";
import { Tip } from "../../components/tip";
import { type FreshArray, offer, STATS, type StatName, type Stats } from "./data";

export type Target = "min" | "max" | "nan" | "inf";

const JUMPS: Partial<Record<StatName, string>> = {
  min: "Go to the smallest finite value",
  max: "Go to the largest finite value",
  nan: "Go to the next NaN",
  inf: "Go to the next infinity",
};

const MEANINGS: Partial<Record<StatName, string>> = {
  mean: "The mean of the whole array's finite values.",
  std: "The standard deviation of the whole array's finite values, dividing by n.",
  zero: "How many values are zero, of either sign.",
  subnormal: "How many values are so small that the format keeps fewer digits of them.",
};

export function StatsLine({ fresh, onJump }: { fresh: FreshArray; onJump(what: Target): void }) {
  const { data } = fresh;
  const line = (stats: Stats) => (
    <div class="row stats">
      {STATS.filter((name) => name in stats).map((name) => {
        const text = stats[name];
        const value = (
          <span class={name === "nan" || name === "inf" ? "mono special" : "mono"}>{text}</span>
        );
        return JUMPS[name] ? (
          <span key={name}>
            <button
              type="button"
              class="link"
              title={JUMPS[name]}
              onClick={() => onJump(name as Target)}
            >
              {name}
            </button>{" "}
            {value}
          </span>
        ) : (
          <Tip key={name} text={MEANINGS[name] ?? ""}>
            <span class="muted">{name}</span> {value}
          </Tip>
        );
      })}
    </div>
  );
  if (data.stats) return line(data.stats);
  return (
    <Whole<{ stats: Stats }>
      fresh={fresh}
      method="stats"
      offer={offer(data, "Work out statistics")}
    >
      {({ stats }) => line(stats)}
    </Whole>
  );
}
