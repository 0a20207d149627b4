// One scrollbar of the grid, which moves by whole rows or columns however many there are.

import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

/** Browsers cannot make an element much taller, so beyond this a pixel stands for more. */
const MAX_TRAVEL = 4_000_000;

export interface Track {
  /** Pixels that the scrollbar can move. */
  travel: number;
  /** Whether a pixel stands for more than a pixel. */
  scaled: boolean;
  onScroll(): void;
}

export function useTrack(
  element: RefObject<HTMLElement | null>,
  property: "scrollTop" | "scrollLeft",
  { first, last, pitch }: { first: number; last: number; pitch: number },
  onMove: (first: number) => void,
): Track {
  const travel = Math.min(Math.ceil(last * pitch), MAX_TRAVEL);
  const placed = useRef({ first: 0, travel: 0, pixels: 0 });
  useLayoutEffect(() => {
    const scroller = element.current;
    if (!scroller || (placed.current.first === first && placed.current.travel === travel)) return;
    scroller[property] = last && (first / last) * travel;
    placed.current = { first, travel, pixels: scroller[property] };
  });
  const onScroll = () => {
    const pixels = element.current?.[property] ?? 0;
    if (pixels === placed.current.pixels) return; // our own move, or one on the other track
    const to = pixels >= travel - 1 ? last : Math.round((pixels / travel) * last);
    placed.current = { first: to, travel, pixels };
    // At the end, stay there even if wider cells then make the grid longer.
    onMove(to && to === last ? Infinity : to);
  };
  return { travel, scaled: travel === MAX_TRAVEL, onScroll };
}
