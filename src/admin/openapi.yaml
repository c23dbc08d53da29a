openapi: 3.1.0
info:
  title: Tidegate's admin API
  version: "1"
  description: Any one replica answers for the whole fleet. The token is needed if `admin.token` is set.
servers: [{url: /}]
security: [{token: []}, {}]

paths:
  /api/client/show:
    post:
      operationId: showClient
      summary: What a client has used, and what it has left
      requestBody: {$ref: "#/components/requestBodies/Query"}
      responses:
        "200": {$ref: "#/components/responses/Clients"}
        default: {$ref: "#/components/responses/Problem"}
  /api/client/plan:
    post:
      operationId: assignPlan
      summary: Put a client on a plan with `to` and perhaps `for`, or take it off with `clear`
      requestBody: {$ref: "#/components/requestBodies/Query"}
      responses:
        "200": {$ref: "#/components/responses/Clients"}
        default: {$ref: "#/components/responses/Problem"}
  /api/client/reset:
    post:
      operationId: resetClient
      summary: Forget what a client has used in this period, and any ban
      requestBody: {$ref: "#/components/requestBodies/Query"}
      responses:
        "200": {$ref: "#/components/responses/Clients"}
        default: {$ref: "#/components/responses/Problem"}
  /api/client/ban:
    post:
      operationId: banClient
      summary: Refuse a client for a while
      requestBody: {$ref: "#/components/requestBodies/Query"}
      responses:
        "200": {$ref: "#/components/responses/Clients"}
        default: {$ref: "#/components/responses/Problem"}
  /api/client/unban:
    post:
      operationId: unbanClient
      summary: Lift a ban, and keep what was used
      requestBody: {$ref: "#/components/requestBodies/Query"}
      responses:
        "200": {$ref: "#/components/responses/Clients"}
        default: {$ref: "#/components/responses/Problem"}
  /api/client/list:
    post:
      operationId: listClients
      summary: A limit's clients, heaviest first
      description: >-
        Call again with `next` as `cursor`, on the same replica, until it is null. Pages have no
        clients until all have been read. A listing lasts until its last page, or 5 minutes after
        its last call, and a replica keeps the 4 that were asked about last.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ListQuery"}}}
      responses:
        "200":
          description: One page. The CSV pages make one file when they are joined.
          headers:
            next-cursor: {description: "With CSV, the page's `next`.", schema: {type: string}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Page"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
  /api/overview:
    get:
      operationId: overview
      summary: All that the dashboard shows
      parameters:
        - {name: seconds, in: query, schema: {type: integer, minimum: 2, maximum: 3600, default: 3600}}
        - {name: route, in: query, schema: {type: string}, description: "Narrows `total`, `points` and `most_refused`."}
        - {name: limit, in: query, schema: {type: string}, description: "In place of `route`. It narrows `bans` too."}
      responses:
        "200":
          description: The fleet's traffic and health.
          content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  requestBodies:
    Query:
      required: true
      content: {application/json: {schema: {$ref: "#/components/schemas/Query"}}}

  responses:
    Clients:
      description: The client after any change. With `keys`, a page that has each of them in order.
      content:
        application/json:
          schema: {oneOf: [{$ref: "#/components/schemas/Client"}, {$ref: "#/components/schemas/Page"}]}
    Problem:
      description: >-
        400 is a mistake in the call, 401 and 403 a lack of access, 404 an unknown limit or plan,
        409 a change that would have no effect, and 410 a listing that has expired. 503 means that
        Redis could not be used and nothing was changed, and 504 that it stopped answering during a change.
      content:
        application/problem+json:
          schema:
            type: object
            required: [title, status, detail]
            properties: {title: {type: string}, status: {type: integer}, detail: {type: string}}

  schemas:
    Query:
      type: object
      required: [limit]
      additionalProperties: false
      properties:
        limit: {type: string, description: The limit's name.}
        key:
          description: One value for each part of the limit's key. `ip:ADDRESS` is a client that sent none.
          oneOf: [{type: string}, {type: array, items: {type: string}}]
        keys: {type: array, items: {type: string}, maxItems: 500, description: Many keys of one part in place of `key`.}
        fingerprint: {type: string, pattern: "^[0-9a-fA-F]{32}$", description: In place of `key`.}
        plan: {type: string, description: The plan to report against. It changes nothing.}
        for: {type: string, examples: [30d], description: "How long a ban (default 1h) or a plan (default for ever) lasts."}
        to: {type: string, description: The plan to assign.}
        clear: {type: boolean, description: Lets the file decide the plan again.}
    ListQuery:
      type: object
      required: [limit]
      additionalProperties: false
      properties:
        limit: {type: string, description: The limit's name.}
        banned: {type: boolean, description: Only those that are banned.}
        assigned: {type: boolean, description: Only those that have an assigned plan.}
        over: {type: string, examples: [80%], description: Only those that have used at least this much of their budget.}
        fingerprint: {type: string, description: Only those whose fingerprint starts with these lower-case digits.}
        cursor: {type: [string, "null"], description: The last page's `next`. The first call's filters then hold.}
        count: {type: integer, minimum: 1, maximum: 5000, default: 1000, description: The most clients on a page.}
    Client:
      type: object
      required: [name, fingerprint, key, plan, assigned, plan_ends, exempt, local, limit, used, remaining, previous, reset, retry_after, banned, ban_ends]
      properties:
        name: {type: string, description: The limit's name.}
        fingerprint: {type: string, description: The hash of the client's key.}
        key: {type: [string, "null"], description: "Under `reveal_keys`, or an address that was given, banned or assigned."}
        plan: {type: [string, "null"], description: Null for the limit's own budget.}
        assigned: {type: boolean, description: Whether an operator assigned the plan.}
        plan_ends: {type: [string, "null"], format: date-time, description: When the assignment ends.}
        exempt: {type: boolean}
        local: {type: boolean, description: "The limit has `scope: local` in a fleet, so the figures are this replica's own."}
        limit: {type: integer, description: The budget.}
        unit: {enum: [tokens, points, bytes], description: What the figures count. It is left out for requests.}
        used: {type: integer, description: It can be more than the budget.}
        remaining: {type: integer, description: 0 while the client is banned.}
        previous: {type: [integer, "null"], description: "For a `calendar` limit, the last period's total."}
        reset: {type: integer, description: Seconds until the whole budget is back.}
        retry_after: {type: integer, description: Seconds until a request would pass.}
        banned: {type: boolean}
        ban_ends: {type: [string, "null"], format: date-time}
    Page:
      type: object
      required: [clients, scanned, total, offset, next]
      properties:
        clients: {type: array, items: {$ref: "#/components/schemas/Client"}}
        scanned: {type: integer, description: How many clients have been read.}
        total: {type: [integer, "null"], description: "How many the listing holds, once all have been read."}
        offset: {type: integer, description: How many came on earlier pages.}
        next: {type: [string, "null"], description: Null on the last page.}
    Overview:
      type: object
      required: [redis, replicas, total, points, routes, limits, most_refused, bans]
      properties:
        redis: {type: string, enum: [up, down, none]}
        replicas: {type: array, items: {$ref: "#/components/schemas/Replica"}}
        total: {$ref: "#/components/schemas/Counts"}
        points:
          description: The counts of each span of `seconds` that ends at `time`, in Unix seconds.
          type: array
          items:
            allOf:
              - {$ref: "#/components/schemas/Counts"}
              - {type: object, required: [time, seconds], properties: {time: {type: integer}, seconds: {type: integer}}}
        routes:
          description: The most refusing first.
          type: array
          items: {$ref: "#/components/schemas/NamedCounts"}
        limits:
          description: The most refusing first.
          type: array
          items:
            allOf:
              - {$ref: "#/components/schemas/NamedCounts"}
              - type: object
                required: [budget, key, plans]
                properties:
                  budget: {type: string}
                  key: {type: array, items: {type: string}, description: The parts that a look-up has to give.}
                  plans: {type: array, items: {type: string}}
        most_refused:
          description: Up to 20, from the last 5 to 10 minutes.
          type: array
          items:
            type: object
            required: [limit, fingerprint, key, plan, shadow, refusals]
            properties:
              limit: {type: string}
              fingerprint: {type: string}
              key: {type: [string, "null"]}
              plan: {type: [string, "null"]}
              shadow: {type: boolean}
              refusals: {type: integer}
        bans:
          description: Those in force among the last 100 that operators made, and among `most_refused`.
          type: array
          items: {$ref: "#/components/schemas/Client"}
    Counts:
      type: object
      required: [admitted, refused, delayed, shadow_refused, upstream_429, errors, fallbacks]
      properties:
        admitted: {type: integer, description: Every request that no limit stopped.}
        refused: {type: integer}
        delayed: {type: integer}
        shadow_refused: {type: integer, description: A shadow limit would have refused them.}
        upstream_429: {type: integer}
        errors: {type: integer}
        fallbacks: {type: integer, description: Decisions left to `on_store_failure`.}
    NamedCounts:
      allOf:
        - {$ref: "#/components/schemas/Counts"}
        - {type: object, required: [name], properties: {name: {type: string}}}
    Replica:
      type: object
      required: [reload_error, needs_restart, upstreams, redis_evicts, lost_states, overload]
      properties:
        reload_error: {type: [string, "null"], description: Why the file on disk is not served.}
        needs_restart: {type: array, items: {type: string}, description: The keys whose change is not in force.}
        redis_evicts: {type: boolean}
        lost_states: {type: integer, description: "How often it has found a count or ban lost, since it started."}
        overload:
          type: object
          required: [waiting, limits]
          properties:
            waiting: {type: integer, description: Requests in this replica's queues.}
            limits:
              type: array
              description: Concurrency limits that are adaptive or have shed a request.
              items:
                type: object
                required: [name, adaptive, shed]
                properties:
                  name: {type: string}
                  adaptive: {type: [integer, "null"], description: Its number on this replica.}
                  shed: {type: object, additionalProperties: {type: integer}, description: By reason since the start.}
        upstreams:
          description: Up to 20, those in trouble first.
          type: array
          items:
            type: object
            required: [name, servers, healthy, failing, checked, breaker_open, breaker_refuses]
            properties:
              name: {type: string}
              servers: {type: integer}
              healthy: {type: integer, description: Servers that are in use.}
              failing: {type: integer, description: "Servers that fail their health check, or have failed requests in the last 10 s."}
              checked: {type: boolean, description: Whether it has a health check.}
              breaker_open: {type: boolean, description: True until a request closes the breaker.}
              breaker_refuses: {type: boolean, description: True only while the breaker would let no request through.}
