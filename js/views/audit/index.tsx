import { useState } from "preact/hooks";
import { Answer } from "../../components/answer";
import { brief, ErrorChart } from "../../components/errorchart";
import { useReveal } from "../../components/hooks";
import { Note } from "../../components/note";
import { Table } from "../../components/table";
import { type Tab, Tabs } from "../../components/tabs";
import { severity, VerdictChip } from "../../components/verdict";
import { useWhole } from "../../components/whole";
import { WorstElements } from "../../components/worst";
import { plural } from "../../formats/words";
import type { ViewProps } from "../../protocol";
import type { AuditData, Output, Step } from "./data";
import { Layers } from "./layers";
import { Source } from "./source";

export function AuditView({ data: first, source }: ViewProps<AuditData>) {
  const [data, more, wantWhole] = useWhole(source, first);
  const [picked, setPicked] = useState(data.culprit);
  const [picks, setPicks] = useState(0);
  const find = (index: number | null) => data.steps.find((each) => each.index === index);
  const pick = (step: number) => {
    setPicked(step);
    setPicks(picks + 1);
    if (!find(step)) wantWhole();
    source.select({ step });
  };
  const step = find(picked);
  const revealed = useReveal<HTMLElement>(step && picks);
  const detail = (
    <section class="stack" aria-label="Chosen step" ref={revealed}>
      {step && <StepDetail step={step} />}
    </section>
  );
  const moreSteps = more(data.steps.length, data.stepCount, "steps");
  const layers = data.layers ?? [];
  const byLayer = new Set(layers.map((row) => row.name)).size > 1 && {
    label: "By layer",
    render: () => (
      <>
        <Layers
          rows={layers}
          culprit={find(data.culprit)}
          detail={detail}
          onPick={pick}
          onSort={() => layers.length < (data.layerCount ?? 0) && wantWhole()}
        />
        {more(layers.length, data.layerCount ?? 0, "rows, counting both passes")}
        {picked !== null && !step && moreSteps}
      </>
    ),
  };
  const tabs: (Tab | false)[] = [
    data.culprit === null && byLayer,
    data.listings.length > 0 && {
      label: "Source",
      render: () => (
        <>
          <Source listings={data.listings} culprit={data.culprit} picked={picked} onPick={pick} />
          {detail}
        </>
      ),
    },
    data.culprit !== null && byLayer,
    data.steps.length > 0 && {
      label: "Error by step",
      render: () => (
        <>
          <ErrorChart
            label="Error by step"
            points={data.steps.map((each) => ({
              id: each.index,
              label: title(each),
              layer: each.layer,
              line: each.reason ? null : each.soFar,
              cross: each.reason ? null : each.added,
            }))}
            legend={{ line: "error so far", cross: "added by the step", marked: "culprit" }}
            marked={data.culprit}
            picked={picked}
            onPick={pick}
          />
          <div class="beside">
            <Steps steps={data.steps} picked={picked} onPick={pick} onSort={wantWhole} />
            {detail}
          </div>
          {moreSteps}
        </>
      ),
    },
    data.outputCount > 1 && {
      label: "Outputs",
      render: () => (
        <>
          <Outputs outputs={data.outputs} onSort={wantWhole} />
          {more(data.outputs.length, data.outputCount, "outputs")}
        </>
      ),
    },
  ];
  return (
    <>
      <Answer verdict={data.verdict} lines={data.lines} method={data.method} />
      <Tabs tabs={tabs.filter((tab) => tab !== false)} />
    </>
  );
}

function operation(step: Step): string {
  const notes = [step.operator, step.backward && "backward"].filter((note) => !!note);
  const isSaid = (step.operator || step.op).includes("backward");
  const note = isSaid ? step.operator && "backward" : notes.join(", ");
  return note ? `${step.op} (${note})` : step.op;
}

function title(step: Step): string {
  return `${operation(step)} at ${step.place}${step.layer && `, layer ${step.layer}`}`;
}

function StepDetail({ step }: { step: Step }) {
  const errors = `relative error added ${brief(step.added)}, so far ${brief(step.soFar)}`;
  const runs = step.count > 1 && `worst of ${plural(step.count, "run")}`;
  const facts = [step.dtypes, !step.reason && errors, runs].filter(Boolean);
  return (
    <>
      <p>
        <b>{title(step)}</b> <span class="muted">{facts.join(" · ")}</span>
      </p>
      {step.reason && <Note tone="quiet">Unchecked: {step.reason}.</Note>}
      {step.worst.length > 0 && <WorstElements rows={step.worst} names={["real", "reference"]} />}
    </>
  );
}

function Steps(props: {
  steps: Step[];
  picked: number | null;
  onPick(step: number): void;
  onSort(): void;
}) {
  const error = (label: string, of: (step: Step) => number) => ({
    label,
    numeric: true,
    largestFirst: true,
    cell: (step: Step) => (step.reason ? "?" : brief(of(step))),
    sortBy: (step: Step) => (step.reason ? null : of(step)),
  });
  return (
    <Table
      label="Steps"
      rows={props.steps}
      onSort={props.onSort}
      onPick={(step) => props.onPick(step.index)}
      isPicked={(step) => step.index === props.picked}
      columns={[
        { label: "operation", cell: operation },
        { label: "line", cell: (step) => step.place },
        ...(props.steps.some((step) => step.layer)
          ? [{ label: "layer", cell: (step: Step) => step.layer }]
          : []),
        error("added", (step) => step.added),
        error("so far", (step) => step.soFar),
      ]}
    />
  );
}

function Outputs({ outputs, onSort }: { outputs: Output[]; onSort(): void }) {
  return (
    <Table
      label="Outputs"
      rows={outputs}
      onSort={onSort}
      columns={[
        { label: "output", cell: (x) => <code>{x.path}</code>, sortBy: (x) => x.path },
        {
          label: "verdict",
          cell: (x) => <VerdictChip verdict={x.verdict} />,
          sortBy: (x) => severity(x.verdict),
        },
        { label: "dtype", cell: (x) => x.dtype },
        {
          label: "correct digits",
          numeric: true,
          cell: (x) => x.digits?.toFixed(1),
          sortBy: (x) => x.digits,
        },
        { label: "largest error", numeric: true, cell: (x) => x.error },
      ]}
    />
  );
}
