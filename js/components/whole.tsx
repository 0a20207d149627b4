import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { count } from "../formats/words";
import type { DataSource } from "../protocol";
import { useRequest } from "./hooks";
import { Pending } from "./note";

type More = (shown: number, total: number, noun: string) => VNode | null;

/** A view's data, which is cut short until the user asks for the whole of it. */
export function useWhole<T>(source: DataSource, first: T): [T, More, want: () => void] {
  const [wanted, setWanted] = useState(false);
  const answer = useRequest<T>(source, "whole", wanted ? {} : undefined);
  const want = () => setWanted(true);
  const more: More = (shown, total, noun) => {
    if (shown >= total) return null;
    return (
      <div class="row muted">
        Showing {count(shown)} of {count(total)} {noun}.
        {wanted ? (
          <Pending answer={answer} />
        ) : (
          <button type="button" class="link" onClick={want}>
            Show all
          </button>
        )}
      </div>
    );
  };
  return [answer.value ?? first, more, want];
}
