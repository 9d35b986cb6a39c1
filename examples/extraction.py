"""Extract typed records from many texts."""

import os

from pydantic import BaseModel, Field

from praval import ModelRuntime


class Order(BaseModel):
    product: str
    quantity: int = Field(gt=0)


MAILS = ["Please send two B7 brackets.", "We need a dozen of C2 by Friday."]

runtime = ModelRuntime(os.environ.get("PRAVAL_MODEL", "gemini:gemini-4-hydrogen"))
prompts = [f"Extract the order: {mail}" for mail in MAILS]
for result in runtime.map(prompts, response_schema=Order):
    if result.response:
        print(repr(result.response.parsed))
    else:
        print(repr(result.error))  # One bad text stops no other.
