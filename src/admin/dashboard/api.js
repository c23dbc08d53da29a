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
};

/** @param {string} path @param {object} [body] */
async function call(path, body) {
  const headers = new Headers({ "content-type": "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.detail);
  return answer;
}

/** @param {Record<string, string>} query @returns {Promise<Overview>} */
export const overview = (query) => call(`overview?${new URLSearchParams(query)}`);

/** @param {string} action @param {Who & {for?: string}} who @returns {Promise<ClientStatus>} */
export const client = (action, who) => call(`client/${action}`, who);

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof Refusal ? error.message : "Tidegate does not answer.";
