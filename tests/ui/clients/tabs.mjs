// Browser tabs on the real clients. Each line of stdin is a command, and is answered by the tab's state.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai";

// AG-UI's client drops what it does not know with no more than a warning.
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

// What `useChat` keeps in React's state.
class PlainState {
  status = "ready";
  error = undefined;
  constructor(messages) {
    this.messages = messages;
  }
  pushMessage = (message) => (this.messages = [...this.messages, structuredClone(message)]);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (index, message) => (this.messages = this.messages.with(index, structuredClone(message)));
  snapshot = (value) => structuredClone(value);
}

class Chat extends AbstractChat {}

// The predicate of docs/ui.md.
function hasDecidedAllItMay({ messages }) {
  const calls = messages.at(-1).parts.filter(isToolUIPart);
  const isOpen = (call) => call.state === "approval-requested" && call.approval.descriptor.mayApprove;
  return calls.some((call) => call.state === "approval-responded") && !calls.some(isOpen);
}

class VercelTab {
  constructor({ api, headers, id, messages, namesItsTurn, sharedApprovals }) {
    const turn = () => this.chat.messages.findLast((message) => message.role === "user").id;
    const ofTheTurn = () => ({ api: `${api}/${id}/stream?turn=${turn()}` });
    this.chat = new Chat({
      id,
      state: new PlainState(messages),
      transport: new DefaultChatTransport({
        api,
        headers,
        prepareReconnectToStreamRequest: namesItsTurn ? ofTheTurn : undefined,
      }),
      sendAutomaticallyWhen: sharedApprovals
        ? hasDecidedAllItMay
        : lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  }
  send = (message) => void this.chat.sendMessage(message);
  resume = () => void this.chat.resumeStream();
  resumeToTheEnd = () => this.chat.resumeStream();
  regenerate = () => void this.chat.regenerate();
  decide = (decision) => this.chat.addToolApprovalResponse(decision);
  leave = () => this.chat.stop();
  validate = () => validateUIMessages({ messages: this.chat.messages });
  state = () => ({ status: this.chat.status, error: this.chat.error?.message, messages: this.chat.messages });
}

class AgUiTab {
  events = [];
  constructor({ api, headers, id, messages }) {
    this.agent = new HttpAgent({ url: api, headers, threadId: id, initialMessages: messages });
    this.agent.subscribe({ onEvent: ({ event }) => void this.events.push(event) });
  }
  add = (message) => this.agent.addMessage(message);
  run = (parameters) => {
    this.error = undefined;
    this.status = "streaming";
    this.agent.runAgent(parameters).then(
      () => (this.status = "ready"),
      (error) => {
        this.error = error.message;
        this.status = "error";
      },
    );
  };
  leave = () => this.agent.abortRun();
  state = () => ({
    status: this.status,
    error: this.error,
    messages: this.agent.messages,
    interrupts: this.agent.pendingInterrupts,
    events: this.events,
  });
}

const tabs = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { tab, command, argument } = JSON.parse(line);
  let thrown;
  try {
    if (command === "open") {
      tabs.set(tab, argument.protocol === "vercel" ? new VercelTab(argument) : new AgUiTab(argument));
    } else {
      await tabs.get(tab)[command](argument ?? undefined);
    }
  } catch (error) {
    thrown = String(error);
  }
  console.log(JSON.stringify({ ...tabs.get(tab)?.state(), thrown, warnings: warnings.splice(0) }));
}
process.exit(0);
