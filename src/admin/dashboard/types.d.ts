// The page's state and the API's answers, for the type checker. Nothing here is served.

interface State {
  access: "granted" | "asking" | "wrong";
  view: View;
  /** The latest overview, the view that it answers, and when it came. */
  figures: { overview: Overview; view: View; received: number } | null;
  /** Why the latest refresh failed. */
  trouble: string;
  search: Search;
  /** What `search` found, under each limit. Any edit to `search` empties it. */
  found: Found[];
  /** The one of `found` that is on show, and that the buttons act on. */
  shown: Found | null;
  /** A look-up or a change is under way. */
  busy: boolean;
  outcome: string;
  listing: Listing | null;
}

/** What the address's fragment holds, so that a link or the Back button restores it. */
interface View {
  seconds: string;
  route?: string;
  limit?: string;
}

interface Search {
  /** Empty for any limit. */
  limit: string;
  values: string[];
}

interface Found {
  who: Who;
  status: ClientStatus;
  /** Why the status could not be refreshed. */
  problem: string;
}

interface Listing extends Page {
  query: ListQuery;
  started: number;
  loading: boolean;
  problem: string;
}

interface Counts {
  admitted: number;
  delayed: number;
  refused: number;
  shadow_refused: number;
  upstream_429: number;
  errors: number;
  fallbacks: number;
}

interface Point extends Counts {
  time: number;
  seconds: number;
}

interface Row extends Counts {
  name: string;
}

interface LimitRow extends Row {
  budget: string;
  key: string[];
  plans: string[];
}

interface RefusedClient {
  limit: string;
  fingerprint: string;
  key: string | null;
  plan: string | null;
  shadow: boolean;
  refusals: number;
}

interface Upstream {
  name: string;
  servers: number;
  failing: number;
  checked: boolean;
  breaker_refuses: boolean;
}

interface SlotLimit {
  name: string;
  adaptive: number | null;
  shed: Record<string, number>;
}

interface Replica {
  overload: { waiting: number; limits: SlotLimit[] };
  reload_error: string | null;
  needs_restart: string[];
  upstreams: Upstream[];
  redis_evicts: boolean;
  lost_states: number;
}

interface Overview {
  redis: "up" | "down" | "none";
  replicas: Replica[];
  total: Counts;
  points: Point[];
  routes: Row[];
  limits: LimitRow[];
  most_refused: RefusedClient[];
  bans: ClientStatus[];
}

interface Who {
  limit: string;
  key?: string[];
  fingerprint?: string;
}

interface Change {
  for?: string;
  to?: string;
  clear?: boolean;
}

interface ClientStatus {
  name: string;
  fingerprint: string;
  key: string | null;
  plan: string | null;
  assigned: boolean;
  plan_ends: string | null;
  exempt: boolean;
  local: boolean;
  limit: number;
  unit?: string;
  used: number;
  remaining: number;
  previous: number | null;
  reset: number;
  retry_after: number;
  banned: boolean;
  ban_ends: string | null;
}

interface ListQuery {
  limit: string;
  banned?: boolean;
  assigned?: boolean;
  over?: string;
  fingerprint?: string;
  cursor?: string | null;
  count?: number;
}

interface Page {
  clients: ClientStatus[];
  scanned: number;
  total: number | null;
  next: string | null;
}
