// The API's JSON, as docs/api.md describes it.

type Value = number | string | boolean | null;

interface Session {
  user: string | null;
  admin: boolean;
  operator: boolean;
  /** Whether they may see the health page. */
  health: boolean;
  overrides_broken: boolean;
  zone: string | null;
  has_users: boolean;
  saves: boolean;
  mqtt: { address: string | null; port: number; tls: boolean } | null;
  version: string;
}

/** What a page is given. `signal` is aborted when the user leaves it. */
interface Visit {
  root: HTMLElement;
  path: string;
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
  /** How many devices match with each score. */
  scores: [score: number, devices: number][];
  /** Those that matched when they were last heard, and are now silent or offline. */
  absent: Listing<Label>;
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

interface Line {
  source: string;
  points: Point[];
  spread?: Series["spread"];
  /** The last value of each step. */
  last?: number[];
  /** Times at which the source reported, and did not match. */
  misses?: number[];
}

interface Series {
  term: string | null;
  unit: string | null;
  is_flag: boolean;
  sources: number;
  left_out: number;
  earlier: number;
  complete: boolean;
  from: number;
  until: number;
  step: number;
  lines: Line[];
  spread: [time: number, least: number, most: number][];
}

interface Place {
  floor: string | null;
  room: string | null;
}

interface Places {
  rooms: Place[];
  /** How a query names them at this site. */
  terms: { floor: string; room: string };
}

interface Label extends Place {
  device: string;
  name: string | null;
  heard: string;
  /** `null` for a device that has no will and no availability topic. */
  online: boolean | null;
  /** It should have been heard again by now. */
  silent: boolean;
}

/** Only the first of `count` are listed. */
interface Listing<T> {
  count: number;
  devices: T[];
}

interface RoomState extends Place {
  devices: number;
  absent: number;
  readings: number;
  least: number | null;
  mean: number | null;
  most: number | null;
}

interface Overview {
  devices: number;
  quantities: Record<string, number>;
  unit: string | null;
  is_flag: boolean;
  other_units: number;
  rooms: RoomState[];
  offline: Listing<Label>;
  silent: Listing<Label>;
  low_battery: Listing<Label & { battery_level: number | null }>;
  to_review: number;
  withheld: number;
}

interface SiteReading {
  files: string[];
  devices: number;
  rows: (Place & { device: string; name: string | null })[];
  warnings: string[];
  notes: string[];
  kinds: { file: string; kind: string; entities: number }[];
  /** The rules that name a room or a floor that no device has. */
  lost_rules: string[];
  heard: number;
  unplaced: Listing<Label>;
}

interface ReportRow {
  group: string;
  device?: string;
  values: Record<string, Value>;
  units?: Record<string, string>;
}

interface TableReport {
  from: string;
  time: string;
  partial?: boolean;
  rows: ReportRow[];
}

interface DeviceHead extends Label {
  /** That of its sources which has the most measurements. */
  source: string;
  sources: string[];
  online_changed: string | null;
  tags: string[];
}

interface DeviceRow extends DeviceHead {
  values: { name: string; value: Value; unit: string | null; quantity: string | null; stale: boolean }[];
  doubts: number;
  fault: string | null;
}

interface DeviceList {
  heard: number;
  to_review: number;
  found: number;
  /** Those of all the devices that were found. */
  quantities: string[];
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
  /** It should have been sent again by now. */
  stale: boolean;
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

interface Model {
  topic: string;
  with: string[];
  except: string[];
}

interface Correction extends Change {
  topics?: string[];
  source?: string | null;
  model?: Model;
  path: string;
}

interface Outcome {
  quantity: string | null;
  value: Value;
  unit: string | null;
  doubt: string | null;
}

/** A field that a correction would change. An outcome is `null` where the field is ignored. */
interface Changed extends Label {
  topic: string;
  source: string | null;
  path: string;
  before: Outcome | null;
  after: Outcome | null;
}

interface Change {
  quantity?: string;
  role?: string;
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

/** A field that can be corrected. */
interface Doubted {
  path: string;
  name: string;
  quantity: string | null;
  unit: string | null;
  doubt: string | null;
  minor: boolean;
  withheld?: Withheld;
  inverted?: boolean;
  /** The one that a correction has given it. */
  role?: string;
  /** What is in effect, which stating a unit would otherwise end. */
  scaling?: Pick<Change, "scale" | "offset">;
}

interface Question extends Doubted {
  count: number;
  examples: Example[];
  members: { topic: string; source: string | null }[];
  model: Model | null;
}

interface Review {
  found: number;
  withheld: number;
  questions: Question[];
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
  repeat_seconds?: number;
  topics?: string;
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
  revision: string;
  firings: number;
  last: { time: string; delivery: Delivery } | null;
  fault: { time: string; cause: string; recovered: string | null } | null;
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

interface Problem {
  kind: "storage" | "overrides" | "reload" | "site" | "rule" | "channel" | "sparql" | "bridge" | "export" | "orphan";
  /** Only admins are given these two. */
  name: string | null;
  cause: string | null;
  connected?: boolean;
  /** How many messages have found no room in its spool since one last did. */
  dropping?: number;
}

interface Health {
  problems: Problem[];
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
  /** `silent`, `offline`, `unchanged`, `command`, or an aggregate's function. */
  form: string | null;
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
  active: number;
  zone: string | null;
  alarms: Alarm[];
}

interface Alarm extends AlarmSubject {
  state: "unacknowledged" | "acknowledged" | "returned" | "shelved";
  active: boolean;
  since: string;
  fired: AlarmValues;
  now: AlarmValues | null;
  cleared: { time: string; reason: string | null } | null;
  acknowledged: Signature | null;
  shelved: (Signature & { until: string }) | null;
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
