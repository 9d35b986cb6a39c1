"""What the name of a model on AWS is made of."""

import re
from functools import lru_cache
from typing import NamedTuple

# As in "us.anthropic.claude-haiku-4-5-20251001-v1:0": a region, the maker, the model and a version.
# A provisioned one may end in the size of its window, as in ":200k".
_ID = re.compile(
    r"(?:[a-z-]+\.)?(?P<base>(?P<maker>[a-z]+|ai21)\.(?P<name>.+?)(?:-v\d+(?::\d+)?|-\d+:\d+)?)(?::\d+k)?"
)


class AwsName(NamedTuple):
    sent: str
    """The id or the ARN that a request names."""
    base_id: str
    """The id without a region or an ARN around it, such as `amazon.nova-pro-v1:0`."""
    maker: str
    """Such as `anthropic`. It is empty if the name does not tell."""
    name: str
    """As the maker has it, such as `nova-pro`."""


@lru_cache(maxsize=256)
def aws_name(model: str) -> AwsName:
    """`model` is an id or an ARN. An ARN that hides its model may be given as `<id>@<ARN>`."""
    described, mark, rest = model.partition("@arn:")
    sent = f"arn:{rest}" if mark else model
    parts = _ID.fullmatch(described.rpartition("/")[2])
    if parts is None:
        return AwsName(sent, described, "", described)
    return AwsName(sent, parts["base"], parts["maker"], parts["name"])
