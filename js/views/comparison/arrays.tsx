import { useContext, useState } from "preact/hooks";
import { Figures } from "../../components/answer";
import { Histogram } from "../../components/histogram";
import { useRequest, useReveal, useSourceEvents } from "../../components/hooks";
import { Note, Pending } from "../../components/note";
import { Tip } from "../../components/tip";
import { VerdictBanner } from "../../components/verdict";
import { CutOff } from "../../components/watch";
import type { ViewProps } from "../../protocol";
import type { ArraysData, Element } from "./data";
import { Elements } from "./elements";
import { Side } from "./side";
import { type Box, Where } from "./where";

const RELATIVE =
  "|a − b| over the larger of |a|, |b| and the typical magnitude. A cell shows the largest within it.";
const ORDER =
  "The largest relative differences, and after them the largest absolute one and the most ulps.";

export function Arrays({ data, source }: ViewProps<ArraysData>) {
  const [index, setIndex] = useState<number[]>();
  const [box, setBox] = useState<Box>();
  const [opened, setOpened] = useState<string>();
  const inBox = useRequest<{ element?: Element; note?: string }>(source, "cell", box && { box });
  const canOpen = !useContext(CutOff) && data.canOpen;
  const readout = useReveal<HTMLDivElement>(inBox.value ?? inBox.error);
  const picked = inBox.value?.element;
  useSourceEvents(source, (event) => {
    if (event.type === "ran") setBox(undefined);
    if (event.type === "selection") setIndex(event.selection.index as number[] | undefined);
  });
  const select = (index: number[], box?: Box) => {
    setIndex(index);
    setBox(canOpen ? box : undefined);
    source.select({ index });
  };
  const open = (box: Box) =>
    select(
      box.map(([start]) => start),
      box,
    );
  const isArray = data.heatmap?.shape.some((length) => length > 1);
  const isWide = data.sides.length > 2; // a reference's column leaves no room beside the heatmap
  const worst = data.worst.length > 0 && (
    <Elements
      title={isArray ? "Worst elements" : "Side by side"}
      tip={isArray ? ORDER : undefined}
      data={data}
      elements={data.worst}
      selected={index}
      onPick={select}
    />
  );

  return (
    <div class="comparison stack">
      <VerdictBanner verdict={data.verdict}>
        <Figures text={data.headline} />
      </VerdictBanner>
      {data.evidence.map((sentence) => (
        <p key={sentence}>
          <Figures text={sentence} />
        </p>
      ))}
      <dl class="facts">
        {data.sides.map((side) => (
          <>
            <dt>{side.name}</dt>
            <dd class="row">
              <span class="mono">{side.text}</span>
              {side.error && (
                <span class="muted">
                  largest error <span class="mono">{side.error}</span>, {side.digits} digits correct
                </span>
              )}
              {side.name === data.closer && <b class="closer">closer</b>}
              {canOpen && (
                <button
                  type="button"
                  class="link"
                  aria-label={`Inspect ${side.name}`}
                  aria-expanded={side.name === opened}
                  onClick={() => setOpened(side.name === opened ? undefined : side.name)}
                >
                  {side.name === opened ? "close" : "inspect"}
                </button>
              )}
            </dd>
          </>
        ))}
      </dl>
      {opened && canOpen && (
        <Side key={opened} source={source} name={opened} index={picked?.index ?? index} />
      )}
      <div class="evidence">
        {data.heatmap && isArray && (
          <section class="stack where">
            <h4>
              <Tip text={RELATIVE}>Relative difference, by position</Tip>
            </h4>
            <Where picture={data.heatmap} selected={index} canOpen={canOpen} onPick={open} />
          </section>
        )}
        <div class="stack figures">
          {data.heatmap && isArray && (
            <div class="either" ref={readout}>
              <section class="stack" style={{ visibility: box && "hidden" }}>
                <h4>{data.steps ? `Distance in ulps of ${data.steps}` : "Distance"}</h4>
                <Histogram label="Values by their distance" bars={data.histogram} />
              </section>
              {box && (
                <div class="stack">
                  {!inBox.value && <Pending answer={inBox} />}
                  {inBox.value?.note && <Note tone="quiet">{inBox.value.note}</Note>}
                  {picked && (
                    <Elements title="Worst in this cell" data={data} elements={[picked]} />
                  )}
                  <button type="button" class="link" onClick={() => setBox(undefined)}>
                    Back to the distances
                  </button>
                </div>
              )}
            </div>
          )}
          {!isWide && worst}
        </div>
      </div>
      {isWide && worst}
      {data.advice && <p class="muted">{data.advice}</p>}
    </div>
  );
}
