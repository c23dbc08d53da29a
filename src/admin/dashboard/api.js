// Calls to the admin port. The token lives in this tab only, and no cookie carries it.

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/** @param {string} path @param {object} [body] */
async function call(path, body, accept = "application/json") {
  const headers = new Headers({ accept, "content-type": "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response;
}

/** @param {View} view @returns {Promise<Overview>} */
export const overview = async (view) =>
  (await call(`overview?${new URLSearchParams({ ...view })}`)).json();

/** @param {string} verb @param {Who & Change} query @returns {Promise<ClientStatus>} */
export const client = async (verb, query) => (await call(`client/${verb}`, query)).json();

/**
 * The first page that has clients, or else the last.
 * @param {ListQuery} query @param {(scanned: number) => void} [onProgress] @returns {Promise<Page>}
 */
export async function list(query, onProgress) {
  /** @type {Page} */
  const page = await (await call("client/list", query)).json();
  if (page.total !== null) return page;
  onProgress?.(page.scanned);
  return list({ ...query, cursor: page.next }, onProgress);
}

/** Every page, as one file. @param {ListQuery} query */
export async function listAsCsv(query) {
  const parts = [];
  let cursor = null;
  do {
    const response = await call("client/list", { ...query, cursor, count: 5000 }, "text/csv");
    parts.push(await response.blob());
    cursor = response.headers.get("next-cursor");
  } while (cursor);
  return new Blob(parts, { type: "text/csv" });
}

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof Refusal ? error.message : "Tidegate does not answer.";
