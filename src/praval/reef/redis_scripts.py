"""The steps of a Reef that Redis must take as one."""

GROUP = "workers"

# Keys: a mailbox, and the set of all mailboxes. Arguments: the mailbox's size, and a spore.
PUT = """
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return false end
redis.call('SADD', KEYS[2], KEYS[1])
return redis.call('XADD', KEYS[1], '*', 'spore', ARGV[2])
"""

# In one step, so that a message on its way from one mailbox to another cannot be missed.
IS_BUSY = """
for _, mailbox in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  if redis.call('XLEN', mailbox) > 0 then return 1 end
end
return 0
"""

# Keys: a mailbox and a reply. A request leaves its mailbox in the same step in which its reply is written.
IS_UNDER_WAY = "return #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1]) + redis.call('EXISTS', KEYS[2])"

# Each of these has a mailbox as its first key, and the set of all mailboxes as its second.
_MAILBOX = f"""
local function consumers()
  local found = redis.pcall('XINFO', 'CONSUMERS', KEYS[1], '{GROUP}')
  return found.err and {{}} or found
end
local function delete_if_empty()
  if redis.call('XLEN', KEYS[1]) == 0 then
    redis.call('DEL', KEYS[1])
    redis.call('SREM', KEYS[2], KEYS[1])
  end
end
"""
MAKE_GROUP = f"""
local made = redis.pcall('XGROUP', 'CREATE', KEYS[1], '{GROUP}', '0', 'MKSTREAM')
if made.err and not string.find(made.err, 'BUSYGROUP') then return made end
redis.call('XGROUP', 'CREATECONSUMER', KEYS[1], '{GROUP}', ARGV[1])
"""
# A worker has stopped. Those that go on make their consumer and the group again, so the dead go too.
# A consumer that has messages stays, since removing it would forget them.
RETIRE = f"""{_MAILBOX}
for _, consumer in ipairs(consumers()) do
  local name, pending = consumer[2], consumer[4]
  if pending == 0 then redis.call('XGROUP', 'DELCONSUMER', KEYS[1], '{GROUP}', name) end
end
delete_if_empty()
"""
# A requester has left. Its request stays only if somebody is there to handle it.
WITHDRAW = f"""{_MAILBOX}
redis.call('DEL', KEYS[3])
if #consumers() == 0 then
  redis.call('XDEL', KEYS[1], ARGV[1])
  delete_if_empty()
end
"""

# Each process that listens as a name on a channel holds a lease. The last of them takes the name off.
# Keys: the channel, and the name's leases on it. Arguments: the name, the process, and milliseconds.
# The leases' key has no expiry, which a process of the first release would not put off as it renews.
_NOW = "local now = redis.call('TIME')[1] * 1000"
JOIN = f"""{_NOW}
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[2])
"""
# It gives up the lease alone, and leaves the name on the channel.
GO = "redis.call('ZREM', KEYS[2], ARGV[2])"
LEAVE = f"""{_NOW} {GO}
if redis.call('ZCOUNT', KEYS[2], now, '+inf') == 0 then
  redis.call('SREM', KEYS[1], ARGV[1])
  redis.call('DEL', KEYS[2])
end
"""
