import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { count } from "../formats/words";
import type { DataSource } from "../protocol";
import { useRequest } from "./hooks";
import { Pending } from "./note";

type More = (shown: number, total: number, noun: string) => VNode | null;

/** A view's data, which is cut short until the user asks for the whole of it. */
export function useWhole<T>(source: DataSource, first: T): [T, More] {
  const [wanted, setWanted] = useState(false);
  const answer = useRequest<T>(source, "whole", wanted ? {} : undefined);
  const more: More = (shown, total, noun) => {
    if (shown >= total) return null;
    if (wanted) return <Pending answer={answer} />;
    return (
      <p class="muted">
        Showing {count(shown)} of {count(total)} {noun}.{" "}
        <button type="button" class="link" onClick={() => setWanted(true)}>
          Show all
        </button>
      </p>
    );
  };
  return [answer.value ?? first, more];
}
