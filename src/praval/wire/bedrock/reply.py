"""Decode Bedrock Converse replies."""

from praval._json import Json
from praval.wire.decoder import Decoder


class ConverseDecoder(Decoder):
    def event(self, data: Json) -> None:
        for block in data["output"]["message"]["content"]:
            self.turn.add_text(block["text"])
        self.turn.finished(data["stopReason"])
