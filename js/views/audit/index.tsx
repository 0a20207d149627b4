import { useState } from "preact/hooks";
import { Answer } from "../../components/answer";
import { brief, ErrorChart } from "../../components/errorchart";
import { Note } from "../../components/note";
import { Table } from "../../components/table";
import { type Tab, Tabs } from "../../components/tabs";
import { severity, VerdictChip } from "../../components/verdict";
import { useWhole } from "../../components/whole";
import { WorstElements } from "../../components/worst";
import { plural } from "../../formats/words";
import type { ViewProps } from "../../protocol";
import type { AuditData, Output, Step } from "./data";
import { Source } from "./source";

export function AuditView({ data: first, source }: ViewProps<AuditData>) {
  const [data, more] = useWhole(source, first);
  const [picked, setPicked] = useState(data.culprit);
  const pick = (step: number) => {
    setPicked(step);
    source.select({ step });
  };
  const step = data.steps.find((each) => each.index === picked);
  const detail = step && <StepDetail step={step} />;
  const moreSteps = more(data.steps.length, data.stepCount, "steps");
  const tabs: (Tab | false)[] = [
    data.listings.length > 0 && {
      label: "Source",
      render: () => (
        <>
          <Source listings={data.listings} culprit={data.culprit} picked={picked} onPick={pick} />
          {detail}
        </>
      ),
    },
    data.steps.length > 0 && {
      label: "Error by step",
      render: () => (
        <>
          <ErrorChart
            label="Error by step"
            points={data.steps.map((each) => ({
              id: each.index,
              label: title(each),
              line: each.reason ? null : each.soFar,
              cross: each.reason ? null : each.added,
            }))}
            legend={{ line: "error so far", cross: "added by the step", marked: "culprit" }}
            marked={data.culprit}
            picked={picked}
            onPick={pick}
          />
          {detail}
          <Steps steps={data.steps} picked={picked} onPick={pick} />
          {moreSteps}
        </>
      ),
    },
    data.outputCount > 1 && {
      label: "Outputs",
      render: () => (
        <>
          <Outputs outputs={data.outputs} />
          {more(data.outputs.length, data.outputCount, "outputs")}
        </>
      ),
    },
  ];
  return (
    <>
      <Answer verdict={data.verdict} lines={data.lines} />
      <Tabs tabs={tabs.filter((tab) => tab !== false)} />
    </>
  );
}

function operation(step: Step): string {
  return step.backward && !step.op.includes("backward") ? `${step.op} (backward)` : step.op;
}

function title(step: Step): string {
  return `${operation(step)} at ${step.place}${step.layer && `, layer ${step.layer}`}`;
}

function StepDetail({ step }: { step: Step }) {
  const errors = `relative error added ${brief(step.added)}, so far ${brief(step.soFar)}`;
  const runs = step.count > 1 && `worst of ${plural(step.count, "run")}`;
  const facts = [step.dtypes, !step.reason && errors, runs].filter(Boolean);
  return (
    <section class="stack" aria-label="Chosen step">
      <p>
        <b>{title(step)}</b> <span class="muted">{facts.join(" · ")}</span>
      </p>
      {step.reason && <Note tone="quiet">Unchecked: {step.reason}.</Note>}
      {step.worst.length > 0 && <WorstElements rows={step.worst} names={["real", "reference"]} />}
    </section>
  );
}

function Steps(props: { steps: Step[]; picked: number | null; onPick(step: number): void }) {
  const error = (label: string, of: (step: Step) => number) => ({
    label,
    numeric: true,
    cell: (step: Step) => (step.reason ? "?" : brief(of(step))),
    sortBy: (step: Step) => (step.reason ? null : of(step)),
  });
  return (
    <Table
      label="Steps"
      rows={props.steps}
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

function Outputs({ outputs }: { outputs: Output[] }) {
  return (
    <Table
      label="Outputs"
      rows={outputs}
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
