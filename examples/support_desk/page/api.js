import { useEffect, useState } from "react";

// DEMO ONLY: the address says who you are, so that each tab can be somebody else.
export const SHOPS = { books: "Example Books", tea: "Sample Tea Shop" };
export const ACCOUNTS = [
  "books.customer-1",
  "books.customer-2",
  "books.supervisor",
  "tea.customer-1",
  "tea.supervisor",
];
export const query = new URLSearchParams(location.search);
export const account = ACCOUNTS.includes(query.get("as")) ? query.get("as") : ACCOUNTS[0];
export const [shop, user] = account.split(".");
export const headers = { "x-demo-account": account };

/** GETs JSON, or POSTs it if there is a body. */
export async function api(path, body) {
  const response = await fetch(`/api${path}`, {
    method: body ? "POST" : "GET",
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify(body),
    keepalive: Boolean(body), // A decision is still sent if the tab is closed at once.
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

/** GETs JSON, and again after a failure or on `refresh`. With `poll`, it does so every second. */
export function useApi(path, { poll = false } = {}) {
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  const refresh = () => setRound((round) => round + 1);

  useEffect(() => {
    let isCurrent = true;
    let timer;
    function show(result) {
      if (!isCurrent) return;
      setState((old) => ({ data: old.data, ...result }));
      if (poll || isOffline(result.error)) timer = setTimeout(refresh, 1000);
    }
    api(path).then(
      (data) => show({ data }),
      (error) => show({ error }),
    );
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [path, poll, round]);

  return { ...state, refresh };
}

/** This is how `fetch` reports a lost connection. */
export const isOffline = (error) => error instanceof TypeError;

/** A sentence for the user. Refusals are JSON: Praval's have a `message`, and FastAPI's a `detail`. */
export function explain(error) {
  if (isOffline(error)) return "The desk cannot be reached. Reconnecting…";
  try {
    const { message, detail } = JSON.parse(error.message);
    return String(message ?? detail);
  } catch {
    return error.message;
  }
}
