import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, generateId } from "ai";
import { useEffect, useState } from "react";
import { account, api, explain, headers, isOffline, query, useApi } from "./api.js";
import { Message } from "./Message.jsx";

const SUGGESTIONS = [
  "What have I ordered?",
  "Where is my parcel?",
  "What is your returns policy?",
  "My order came damaged. Can I have a refund?",
];

const id = query.get("chat") || generateId();
const path = `/chat/${encodeURIComponent(id)}`;

export function Customer() {
  const list = useApi("/conversations");
  const stored = useApi(path);
  // With the id in the address, a reload comes back to this conversation.
  useEffect(() => history.replaceState(null, "", `?${new URLSearchParams({ as: account, chat: id })}`), []);

  return (
    <div className="customer">
      <nav aria-label="Conversations">
        <a className="new" href={`?as=${account}`}>
          + New conversation
        </a>
        {list.data?.map((chat) => (
          <a key={chat.id} href={`?as=${account}&chat=${chat.id}`} aria-current={chat.id === id}>
            {chat.title}
          </a>
        ))}
      </nav>
      {stored.data && <Chat stored={stored.data} onChange={list.refresh} />}
      {stored.error && <p role="alert">{explain(stored.error)}</p>}
    </div>
  );
}

function Chat({ stored, onChange }) {
  const [draft, setDraft] = useState("");
  const [isStopping, setStopping] = useState(false);
  const { messages, status, error, sendMessage, regenerate, resumeStream } = useChat({
    id,
    messages: stored.messages,
    resume: stored.unfinished != null,
    transport: new DefaultChatTransport({
      api: "/api/chat",
      headers,
      // The server has the history, and reads only the last message.
      prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({
        body: { id, messages: messages.slice(-1), trigger, messageId },
      }),
      // Naming the turn gets its answer even if it ended while we were away.
      prepareReconnectToStreamRequest: () => ({
        api: `/api${path}/stream?turn=${messages.findLast((message) => message.role === "user").id}`,
      }),
    }),
  });
  const isBusy = status === "submitted" || status === "streaming" || isOffline(error);
  const isWaiting = messages.at(-1)?.parts.some((part) => part.state === "approval-requested");

  // A new conversation joins the list when its first turn ends or pauses.
  useEffect(onChange, [isBusy, isWaiting]);

  useEffect(() => {
    if (!isOffline(error)) return;
    // A question with no answer may not have arrived. Sending it again is safe, since its id names its run.
    const isUnanswered = messages.at(-1).role === "user";
    const timer = setTimeout(() => (isUnanswered ? sendMessage() : resumeStream()), 1000);
    return () => clearTimeout(timer);
  }, [error]);

  function submit(event) {
    event.preventDefault();
    if (isBusy || !draft.trim()) return;
    sendMessage({ text: draft });
    setDraft("");
  }

  // The `stop` of useChat would only hang up, and the run would go on.
  function stop() {
    setStopping(true);
    api(`${path}/cancel`, {})
      .catch(console.error)
      .finally(() => setStopping(false));
  }

  return (
    <main className="chat">
      <div className="scroll">
        <div role="log">
          {messages.length === 0 && (
            <div className="welcome">
              <h2>How can we help?</h2>
              <p>Ask about an order, or try one of these.</p>
              {SUGGESTIONS.map((text) => (
                <button key={text} onClick={() => sendMessage({ text })}>
                  {text}
                </button>
              ))}
            </div>
          )}
          {messages.map((message) => (
            <Message key={message.id} message={message} />
          ))}
          {error && (
            <p role="alert">
              {explain(error)}
              {!isOffline(error) && <button onClick={() => regenerate()}>Try again</button>}
            </p>
          )}
        </div>
      </div>
      <form onSubmit={submit}>
        <input
          aria-label="Message"
          placeholder="Write a message"
          autoFocus
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        {isBusy ? (
          <button key="stop" type="button" disabled={status !== "streaming" || isStopping} onClick={stop}>
            {isWaiting ? "Withdraw" : "Stop"}
          </button>
        ) : (
          <button className="primary" disabled={!draft.trim()}>
            Send
          </button>
        )}
      </form>
    </main>
  );
}
