"""Its core is in Rust, and its calls block. These functions give dicts, and are its thinnest public layer."""

import aimux


class Sync:
    def __init__(self, protocol, base_url):
        self.model = aimux.openai("x", "bench", base_url)

    def call(self, messages):
        return aimux.generate_text(self.model, messages)["text"]

    def stream(self, messages, on_text):
        for part in aimux.stream_text(self.model, messages):
            if "TextDelta" in part:
                on_text(part["TextDelta"]["delta"])
