// The API's JSON, as docs/api.md describes it.

type Value = number | string | boolean | null;

interface Session {
  user: string | null;
  admin: boolean;
  operator: boolean;
  has_users: boolean;
  saves: boolean;
  mqtt: { address: string | null; port: number; tls: boolean } | null;
  version: string;
}

/** What a page is given. `signal` is aborted when the user leaves it. */
interface Visit {
  root: HTMLElement;
  parameters: URLSearchParams;
  session: Session;
  signal: AbortSignal;
}

interface Reading {
  term?: string;
  path: string;
  file?: string;
  quantity?: string | null;
  value: Value;
  unit?: string;
  unit_from?: string;
  raw?: Value;
  confidence?: number;
  suspect?: boolean;
}

interface Delivery {
  state?: string | null;
  /** Why a situation has cleared. */
  reason?: "condition" | "stale" | "offline" | "removed" | "rule";
  topic: string;
  source?: string;
  device?: string;
  time?: string;
  score: number;
  values?: Record<string, Value>;
  matches?: Reading[];
  events?: Delivery[];
  aggregate?: { function: string; value: number | null; unit: string | null };
  payload?: string;
  payload_hex?: string;
}

interface Example {
  source: string;
  device?: string;
  room?: string | null;
  value: Value;
  unit: string | null;
}

interface Lead {
  term: string;
  field: string;
  file?: string;
  quantity: string | null;
  unit: string | null;
  value?: string;
  score: number;
  left_out?: string;
  devices: number;
  examples: Example[];
}

interface Predicate {
  term: string;
  approximate: boolean;
  quantity: string | null;
  operator: string | null;
  value: Value;
  unit: string | null;
}

interface Warning {
  term: string;
  column: number;
  warning: string;
}

interface Trial {
  warnings: Warning[];
  read_as: string;
  predicates: Predicate[];
  options: { min: number; since?: number };
  situation: boolean;
  clears: boolean;
  complete: boolean;
  devices: number;
  matching: number;
  latest: Delivery[];
  fields: Lead[];
}

interface Word {
  name: string;
  devices: number;
  values: string[];
}

interface Quantity {
  name: string;
  is_flag: boolean;
  units: string[];
}

interface Suggestions {
  devices: number;
  quantities: Word[];
  fields: Word[];
  tags: Word[];
}

type Point = [time: number, value: number];

interface Series {
  term: string | null;
  unit: string | null;
  is_flag: boolean;
  sources: number;
  complete: boolean;
  from: number;
  until: number;
  step: number;
  lines: { source: string; points: Point[]; spread?: Series["spread"] }[];
  spread: [time: number, least: number, most: number][];
}

interface DeviceHead {
  device: string;
  name: string | null;
  /** That of its sources which has the most measurements. */
  source: string;
  sources: string[];
  /** `null` for a device that has no will and no availability topic. */
  online: boolean | null;
  online_changed: string | null;
  floor: string | null;
  room: string | null;
  tags: string[];
  heard: string;
}

interface DeviceRow extends DeviceHead {
  values: { name: string; value: Value; unit: string | null; quantity: string | null }[];
  doubts: number;
  fault: string | null;
}

interface DeviceList {
  heard: number;
  to_review: number;
  found: number;
  devices: DeviceRow[];
}

/** Why a reading is probably wrong, and the corrections that would settle it. */
interface Withheld {
  why: string;
  likely: Answer[];
}

interface Answer {
  /** `none` for no measurement. */
  quantity: string;
  unit?: string;
  scale?: number;
}

interface Inspected extends Reading {
  role?: string;
  withheld?: Withheld;
  field: string;
  name: string;
  sent_in: string | null;
  inverted: boolean;
  minor: boolean;
  doubt: string | null;
  why: string;
  override: string;
}

/** A point's latest sample. */
interface Sample {
  point: string;
  quantity: string;
  /** `null` where it is suspect. */
  value: Value;
  unit: string | null;
  time: string;
  topic: string;
  path: string;
}

interface DeviceMessage {
  topic: string;
  source: string;
  /** Its source is one of several on its topic. */
  shares_topic: boolean;
  heard: string;
  payload?: string;
  payload_hex?: string;
  readings: Inspected[];
  remarks: string[];
}

interface Correction {
  topics: string[];
  source?: string | null;
  path: string;
  quantity?: string;
  unit?: string;
  scale?: number;
  offset?: number;
  invert?: boolean;
  ignore?: boolean;
}

interface Device extends DeviceHead {
  topics: string[];
  shares_topic: boolean;
  points: Sample[];
  messages: DeviceMessage[];
  context: [string, string][];
  corrections: Correction[];
  own_tags: string[];
}

/** A field that can be corrected, on one topic or on many. */
interface Subject {
  topics: string[];
  source: string | null;
  path: string;
  name: string;
  quantity: string | null;
  unit: string | null;
  doubt: string | null;
  minor: boolean;
  withheld?: Withheld;
  inverted?: boolean;
  /** What is in effect, which stating a unit would otherwise end. */
  scaling?: Pick<Correction, "scale" | "offset">;
  earlier?: Correction;
  /** What holds for every device on a shared topic, which a correction of one takes the place of. */
  inherited?: Correction;
}

interface Review {
  found: number;
  fields: (Subject & { count: number; examples: Example[] })[];
  undecodable: { source: string; device: string; fault: string }[];
}

interface Action {
  publish?: string;
  webhook?: string;
  payload?: unknown;
  on?: string;
  retain?: boolean;
  qos?: number;
  headers?: Record<string, string>;
  notify?: string;
  after_seconds?: number;
  set?: string;
  to?: unknown;
  restore?: boolean;
}

interface Rule {
  name: string;
  query: string;
  topics?: string;
  cooldown_seconds?: number;
  severity?: string;
  action: Action[];
}

interface RuleStatus {
  rule: Rule;
  in_config: boolean;
  in_overrides: boolean;
  firings: number;
  last: { time: string; delivery: Delivery } | null;
  fault: { time: string; cause: string } | null;
  warnings: Warning[] | null;
}

interface Rehearsal {
  control: Commands;
  warnings: Warning[];
  history: { from: string; until: string; seconds: number };
  firings: number;
  complete: boolean;
  latest: {
    time: string;
    delivery: Delivery;
    actions: {
      publish?: string;
      webhook?: string;
      notify?: string;
      restore?: string;
      commands?: Commands["commands"];
      skipped?: Commands["skipped"];
      payload?: string;
      error?: string;
    }[];
  }[];
}

interface Situation {
  rule: string | null;
  client: string | null;
  query: string;
  count: number;
  active: Delivery[];
}

interface Health {
  uptime_seconds: number;
  rates: { received: number[]; delivered: number[] };
  limits: Record<string, number | null>;
  figures: Record<string, number>;
  free_bytes: number | null;
  storage_fault: string | null;
  overrides_fault: string | null;
}

interface Client {
  id: string;
  user: string | null;
  connected: boolean;
  waiting_bytes: number;
  subscriptions: number;
  filters: string[];
}

interface AlarmSubject {
  id: number;
  rule: string | null;
  severity: "low" | "medium" | "high" | "critical";
  text: string;
  place: string | null;
  room: string | null;
  floor: string | null;
  device: string | null;
  device_name: string | null;
}

interface AlarmValues {
  time: string;
  values: Record<string, unknown>;
  units: Record<string, string>;
  text: string;
}

interface Signature {
  time: string;
  user: string | null;
  note: string | null;
}

interface Alarms {
  count: number;
  zone: string | null;
  alarms: (AlarmSubject & {
    state: "unacknowledged" | "acknowledged" | "returned" | "shelved";
    active: boolean;
    since: string;
    fired: AlarmValues;
    now: AlarmValues | null;
    cleared: { time: string; reason: string | null } | null;
    acknowledged: Signature | null;
    shelved: (Signature & { until: string }) | null;
  })[];
}

interface AlarmLog {
  zone: string | null;
  log: (AlarmSubject &
    Signature & {
      number: number;
      event: "fired" | "acknowledged" | "shelved" | "unshelved" | "cleared";
      until: string | null;
      reason: string | null;
      values: Record<string, unknown>;
    })[];
}

interface Channels {
  channels: { name: string; kind: string; waiting: number; fault: { time: string; cause: string } | null }[];
}

interface CommandTarget {
  device: string;
  name: string | null;
  room: string | null;
  point: string;
}

interface Commands {
  commands: (CommandTarget & {
    topic: string;
    payload: string;
    value: number | boolean;
    was: number | boolean | null;
    unit: string | null;
    limited: boolean;
  })[];
  skipped: (CommandTarget & { reason: string })[];
}
