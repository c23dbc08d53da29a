// The JSON API's answers, for the type checker. Nothing here is served.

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
  budget?: string;
}

interface RefusedClient {
  limit: string;
  fingerprint: string;
  key: string | null;
  plan: string | null;
  shadow: boolean;
  refusals: number;
}

interface Replica {
  reload_error: string | null;
  upstreams: { name: string; servers: number; healthy: number; breaker_open: boolean }[];
  redis_evicts: boolean;
  lost_states: number;
}

interface Overview {
  redis: "up" | "down" | "none";
  replicas: Replica[];
  total: Counts;
  points: Point[];
  routes: Row[];
  limits: Row[];
  most_refused: RefusedClient[];
}

interface Who {
  limit: string;
  key?: string[];
  fingerprint?: string;
  plan?: string | null;
}

interface ClientStatus {
  name: string;
  fingerprint: string;
  plan: string | null;
  exempt: boolean;
  local: boolean;
  limit: number;
  remaining: number;
  reset: number;
  retry_after: number;
  banned: boolean;
}
