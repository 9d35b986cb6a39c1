"""The one part of a request that a store reads.

It is kept beside the request too, so that a reviewer's list loads nobody's prompt or attachments.
"""

from praval._json import dumps_whole, loads_whole


def metadata_in(request: str) -> str | None:
    """The `metadata` of a stored request, of format 1 or 2, as JSON. A damaged request has none."""
    try:
        if '"metadata"' not in request:
            return None
        metadata = loads_whole(request)["fields"]["metadata"]
        return dumps_whole(metadata).decode() if metadata else None
    except (ValueError, TypeError, LookupError):
        return None
