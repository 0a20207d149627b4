// What the panel knows of a kernel. hosts/panel/ is the other end.

import type { Question, Reply } from "../../protocol";

export interface Facts {
  /** Of a container; an array has the members below. */
  type?: string;
  library?: string;
  dtype?: string;
  shape?: string;
  device?: string;
  bytes?: number;
  address?: string | null;
  strides?: string | null;
  unreadable?: string | null;
}

/** A container's members follow it, one level deeper. */
export interface Row extends Facts {
  step: string;
  depth: number;
  partial?: boolean;
  mayShare?: boolean;
  /** It is the gradient of the row before it, and no part of its container. */
  isGradient?: boolean;
  lineage?: { label: string; lossy: boolean };
}

export interface Pin extends Facts {
  key: string;
  path: string[];
  /** The execution count of the last cell before it was made. */
  cell: number;
  /** Counts the pins of one kernel. */
  number: number;
}

export interface Listing {
  rows: Row[];
  /** Positions in `rows` of the arrays that are connected by shared bytes. */
  groups: number[][];
  pins: Pin[];
  /** Those that can still be brought back. */
  dropped: Pin[];
  tracking: boolean;
}

export type Operand = { name: string } & ({ path: string[] } | { pin: string } | { file: string });

/** None for the memory map, one to inspect, two to compare. */
export interface Subject {
  operands: Operand[];
  stamp?: string;
  fingerprints?: number[];
}

export type Status =
  | { is: "ready" | "waiting" | "restarting" | "offline" | "dead" | "closed" | "missing" }
  | { is: "foreign"; language: string }
  | { is: "mismatch"; kernel: string; panel: string }
  | { is: "failed"; message: string };

/** A notebook's or a console's kernel, through its restarts and replacements. */
export interface Link {
  readonly name: string;
  readonly path: string;
  readonly status: Status;
  /** Whether a cell is running. */
  readonly running: boolean;
  /** The link is kept ready until the returned function is called. */
  want(): () => void;
  /** Throws unless the link is ready. */
  send(question: Question & { subject?: Subject }, receive: (reply: Reply) => void): void;
  subscribe(listener: (event: "changed" | "ran") => void): () => void;
}
