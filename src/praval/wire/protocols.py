"""The table of wire protocols. None does I/O: a request gives a payload, and a reply's JSON fills a turn."""

from collections.abc import Callable
from typing import NamedTuple

from praval.transport.event_stream import AwsFrames
from praval.transport.framing import Framing, Lines, ServerSentEvents
from praval.wire.anthropic import reply as anthropic_reply
from praval.wire.anthropic import request as anthropic_request
from praval.wire.bedrock import reply as bedrock_reply
from praval.wire.bedrock import request as bedrock_request
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.cohere import reply as cohere_reply
from praval.wire.cohere import request as cohere_request
from praval.wire.decoder import Decoder
from praval.wire.gemini import reply as gemini_reply
from praval.wire.gemini import request as gemini_request
from praval.wire.ollama import reply as ollama_reply
from praval.wire.ollama import request as ollama_request
from praval.wire.openai_chat import reply as chat_reply
from praval.wire.openai_chat import request as chat_request
from praval.wire.openai_responses import reply as responses_reply
from praval.wire.openai_responses import request as responses_request


class Codec(NamedTuple):
    """How one protocol writes a request, cuts a streamed reply into events, and reads those."""

    encode: Callable[[CheckedRequest, Recipient], Outgoing]
    Framing: type[Framing]
    Decoder: type[Decoder]


CODECS = {
    "chat": Codec(chat_request.encode, ServerSentEvents, chat_reply.ChatDecoder),
    "responses": Codec(responses_request.encode, ServerSentEvents, responses_reply.ResponsesDecoder),
    "messages": Codec(anthropic_request.encode, ServerSentEvents, anthropic_reply.MessagesDecoder),
    "generate_content": Codec(gemini_request.encode, ServerSentEvents, gemini_reply.GeminiDecoder),
    "cohere_chat": Codec(cohere_request.encode, ServerSentEvents, cohere_reply.CohereDecoder),
    "ollama_chat": Codec(ollama_request.encode, Lines, ollama_reply.OllamaDecoder),
    "converse": Codec(bedrock_request.encode, AwsFrames, bedrock_reply.ConverseDecoder),
}
"""By the name that a profile gives as its `endpoint`."""
