import { getToolName, isToolUIPart } from "ai";
import { shop } from "./api.js";

const TITLES = { list_orders: "Your orders", track_parcel: "Parcel of order", refund: "Refund of order" };
const STATES = {
  "input-streaming": "Working",
  "input-available": "Working",
  "approval-requested": "Waiting for a supervisor",
  "approval-responded": "Decided",
  "output-available": "Done",
  "output-denied": "Declined",
  "output-error": "Not done",
};

export function Message({ message }) {
  const progressOf = (call) =>
    message.parts.find((part) => part.type === "data-tool-progress" && part.id === call.toolCallId)?.data.value;

  return (
    <article className={message.role}>
      {message.parts.map((part, index) => {
        // React escapes this. A model's text is not to be trusted, so never put it in as HTML.
        if (part.type === "text") return <p key={index}>{part.text}</p>;
        if (isToolUIPart(part)) return <Call key={index} call={part} progress={progressOf(part)} />;
      })}
      {message.metadata?.status === "cancelled" && <small>Stopped</small>}
    </article>
  );
}

function Call({ call, progress }) {
  const isWaiting = call.state === "approval-requested";
  const isRunning = progress && !isWaiting && !call.state.startsWith("output");

  return (
    <section className={`card ${call.state}`}>
      <div className="row">
        <b>
          {TITLES[getToolName(call)]} {String(call.input?.number ?? "")}
        </b>
        <span className="state">{isRunning ? progress.step : STATES[call.state]}</span>
      </div>
      {isRunning && <progress aria-label={progress.step} value={progress.percent} max={100} />}
      {isWaiting && (
        <small>
          You can close this page and come back later. In this demo, you can also{" "}
          <a href={`?as=${shop}.supervisor`} target="_blank">
            be the supervisor
          </a>
          .
        </small>
      )}
    </section>
  );
}
