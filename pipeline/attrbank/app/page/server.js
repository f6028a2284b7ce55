// Requests to the app. Paths are relative, so they carry the token of the page's address.

// The server has understood and said no, so the same request would fail again.
export class Refusal extends Error {}

async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The app is not running. Start it again, and open the address that it prints.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: "The app has failed. Its terminal says why." }));
  const message = typeof detail === "string" ? detail : detail.map(problem => problem.msg).join(" ");
  throw [400, 413, 422].includes(response.status) ? new Refusal(message) : new Error(message);
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`, { cache: "no-store" });

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
