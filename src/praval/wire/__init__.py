"""How each protocol writes a request and reads a reply. Nothing here does I/O.

Each protocol has a folder, with whichever of these it needs:

    request.py      a checked request becomes a payload
    reply.py        a `Decoder` reads the reply's JSON into a `Turn`
    billing.py      the reply's usage, and what else decides its price
    errors.py       what its errors say beyond a code and a message
    embeddings.py   the jobs that are not chat; `jobs.py` chooses among them
    audio.py

The files beside the folders hold what the protocols share.
"""
