import { useState } from "react";
import { api, explain, isOffline, useApi } from "./api.js";

export function Supervisor() {
  const { data, error, refresh } = useApi("/refunds", { poll: true });
  const [refusal, setRefusal] = useState();
  const [deciding, setDeciding] = useState();

  async function decide(id, approved) {
    setRefusal(undefined);
    setDeciding(id);
    try {
      await api(`/refunds/${id}`, { approved });
    } catch (error) {
      setRefusal(isOffline(error) ? "Your decision may not have arrived." : explain(error));
      setDeciding(undefined);
    }
    refresh();
  }

  return (
    <main className="supervisor">
      {error && <p role="alert">{explain(error)}</p>}
      {refusal && <p role="alert">{refusal}</p>}
      <h2>Waiting for you</h2>
      {data?.waiting.length === 0 && <p className="empty">No refund is waiting.</p>}
      {data?.waiting.map((call) => (
        <section key={call.id} className="card approval-requested">
          <div className="row">
            <b>Refund of order {call.number}</b>
            <span className="state">{call.customer}</span>
          </div>
          <div>{call.what}</div>
          <blockquote>{call.reason}</blockquote>
          <fieldset disabled={deciding === call.id}>
            <button className="primary" onClick={() => decide(call.id, true)}>
              Approve
            </button>
            <button onClick={() => decide(call.id, false)}>Decline</button>
          </fieldset>
        </section>
      ))}
      <h2>Refunded</h2>
      {data && Object.keys(data.paid).length === 0 && <p className="empty">Nothing has been paid back yet.</p>}
      {Object.entries(data?.paid ?? {}).map(([number, amount]) => (
        <div key={number} className="card output-available row">
          <b>Order {number}</b>
          <span className="state">{amount}</span>
        </div>
      ))}
    </main>
  );
}
