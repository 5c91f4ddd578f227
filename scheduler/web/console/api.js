// The scheduler's API. The token is sent explicitly, so no other site can have the browser add it.

export class Refusal extends Error {
  constructor({code, message, hint}) {
    super(message);
    Object.assign(this, {code, hint});
  }

  get sentence() {
    return this.message[0].toUpperCase() + this.message.slice(1) + (this.hint ? `; ${this.hint}.` : ".");
  }
}

export const session = {
  get token() {
    return localStorage.getItem("token");
  },
  get id() {
    return localStorage.getItem("token-id");
  },
  // Only a token that the console got for a code has an id, and is revoked on signing out.
  begin(token, id = "") {
    localStorage.setItem("token", token);
    localStorage.setItem("token-id", id);
  },
  async end() {
    if (this.id) await call("RevokeToken", {id: this.id}).catch(() => {});
    localStorage.removeItem("token");
  },
};

export async function call(method, request = {}, {signal, token = session.token} = {}) {
  const patience = AbortSignal.timeout((request.wait_ms ?? 0) + 15000);
  let response;
  let answer;
  try {
    response = await fetch(`api/v1/${method}`, {
      method: "POST",
      headers: {"Authorization": `Bearer ${token}`, "Content-Type": "application/json"},
      body: JSON.stringify(request),
      signal: signal ? AbortSignal.any([signal, patience]) : patience,
    });
    answer = await response.json();
  } catch {
    throw new Refusal({code: "UNAVAILABLE", message: "the scheduler does not answer"});
  }
  if (!response.ok) throw new Refusal(answer);
  return answer;
}

export async function listAll(method, request, field, options) {
  const all = [];
  let page = {next_page_token: ""};
  do {
    page = await call(method, {...request, page_token: page.next_page_token}, options);
    all.push(...page[field]);
  } while (page.next_page_token);
  return all;
}

export function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      signal.removeEventListener("abort", end);
      resolve();
    };
    setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
}
