import "./comparison.css";
import type { ViewProps } from "../../protocol";
import { Arrays } from "./arrays";
import { Containers } from "./containers";
import type { ArraysData, ContainersData } from "./data";

export function ComparisonView({ data, source }: ViewProps<ArraysData | ContainersData>) {
  return "items" in data ? (
    <Containers data={data} source={source} />
  ) : (
    <Arrays data={data} source={source} />
  );
}
