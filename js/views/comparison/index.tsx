import "./comparison.css";
import { useRef } from "preact/hooks";
import { type News, type Standing, unbound, usePart } from "../../components/watch";
import type { ViewProps } from "../../protocol";
import { Arrays } from "./arrays";
import { Containers } from "./containers";
import type { ArraysData, ContainersData } from "./data";

export function ComparisonView({ data, source }: ViewProps<ArraysData | ContainersData>) {
  const hasRun = useRef(false);
  const check = async (ran: boolean): Promise<News | undefined> => {
    const now = await source.request<Standing>("revision", {}, { background: true });
    if (now.unbound) return unbound(now.unbound);
    if (now.notice) return { kind: "notice", text: now.notice };
    hasRun.current ||= ran;
    const text = "A cell has run since this verdict was reached, so it may be out of date.";
    return hasRun.current && !now.complete ? { kind: "notice", tone: "quiet", text } : undefined;
  };
  usePart(data === source.view ? { check } : undefined);
  return "items" in data ? (
    <Containers data={data} source={source} />
  ) : (
    <Arrays data={data} source={source} />
  );
}
