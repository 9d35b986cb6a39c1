"""The usage and the bill of a Converse reply."""

from praval._json import Json
from praval.models import Usage
from praval.models.bill import Bill, terms_of
from praval.wire.billing import make_bill, units_used, unknown_if_malformed
from praval.wire.decoder import count


def converse_usage(usage: Json) -> Usage:
    cache_reads = count(usage, "cacheReadInputTokens")
    cache_writes = count(usage, "cacheWriteInputTokens")
    return Usage(
        # Bedrock's count leaves out the cached tokens, and ours has them.
        input_tokens=count(usage, "inputTokens") + cache_reads + cache_writes,
        output_tokens=count(usage, "outputTokens"),
        cache_read_tokens=cache_reads,
        cache_write_tokens=cache_writes,
    )


@unknown_if_malformed
def converse_bill(metadata: Json, system_tool: str | None, *, long_cache: bool) -> Bill:
    """`metadata` is the event of that name, or a whole reply. `system_tool` is one that ran, if any did."""
    usage = metadata.get("usage") or {}
    tier = (metadata.get("serviceTier") or {}).get("type")
    latency = (metadata.get("performanceConfig") or {}).get("latency")
    if by_lifetime := usage.get("cacheDetails"):
        long_writes = sum(count(writes, "inputTokens") for writes in by_lifetime if writes["ttl"] == "1h")
    else:
        long_writes = count(usage, "cacheWriteInputTokens") if long_cache else 0
    return make_bill(
        terms=terms_of(tier, latency),
        units=units_used(cache_write_1h_tokens=long_writes),
        unpriced=system_tool,
    )
