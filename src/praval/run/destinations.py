"""Where a paused run was being sent, so that a resume sends its conversation nowhere else."""

import hashlib
import logging
import socket
from collections.abc import Sequence
from dataclasses import replace

from praval.errors import InvalidRequestError
from praval.policies.route import Route
from praval.providers.address import Address
from praval.run.records import Destination

log = logging.getLogger("praval")

_CONNECT_SECONDS = 3


def destination_of(run_id: str, current: Route, routes: Sequence[Route]) -> Destination:
    """What to store for a run that has these `routes`, and was last answered by `current`."""
    allowed = [_digest(run_id, route) for route in routes]
    destination = Destination(_name(current), _digest(run_id, current), allowed)
    address = current.local_address
    if address is None:
        return destination
    return replace(
        destination, local_port=address.port, local_digest=_digest_without_port(run_id, current, address)
    )


def paused_on(run_id: str, destination: Destination, routes: Sequence[Route]) -> Route | None:
    """The route that gave the run its last answer, if the runtime has it."""
    wanted = destination.digest or destination.model
    for route in routes:
        if _mark(run_id, destination, route) == wanted:
            return route
    return None


def restarted_as(run_id: str, destination: Destination, routes: Sequence[Route]) -> Route | None:
    """The route to the run's local server, if that has come back on another port. This blocks."""
    if destination.local_port is None:
        return None
    for route in routes:
        address = route.local_address
        if address and _digest_without_port(run_id, route, address) == destination.local_digest:
            # While the old port still answers, the new one is another server.
            return route if _is_closed(address.host, destination.local_port) else None
    return None


def known_to_run(
    run_id: str, destination: Destination, routes: Sequence[Route], current: Route
) -> tuple[Route, ...]:
    """Those of the runtime's routes that the run had too. It may fall back to no other."""
    known = [route for route in routes if _mark(run_id, destination, route) in destination.allowed]
    if current not in known:
        known.insert(0, current)
    others = [_name(route) for route in routes if route not in known]
    if others:
        log.warning(
            "%s did not have %s, so it is not sent there. To allow that, pass accept_changed_model=True.",
            run_id,
            ", ".join(others),
        )
    return tuple(known)


def refusal(run_id: str, destination: Destination, routes: Sequence[Route]) -> InvalidRequestError:
    names = [_name(route) for route in routes]
    has = "has that model at another address" if destination.model in names else f"has {', '.join(names)}"
    return InvalidRequestError(
        f"{run_id} paused on {destination.model}, and this runtime {has}. Resume it with the model and "
        "address that it had, or pass accept_changed_model=True to send its conversation here. "
        "The run is unharmed."
    )


def _mark(run_id: str, destination: Destination, route: Route) -> str:
    """How this destination would refer to the route. The first release stored names, and no addresses."""
    return _name(route) if destination.digest is None else _digest(run_id, route)


def _name(route: Route) -> str:
    return str(route.target)


def _is_closed(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def _digest_without_port(run_id: str, route: Route, address: Address) -> str:
    scheme = address.origin.partition(":")[0]
    return _salted(run_id, _name(route), scheme, address.host, address.path)


def _digest(run_id: str, route: Route) -> str:
    return _salted(run_id, _name(route), route.destination)


def _salted(run_id: str, *parts: str | None) -> str:
    """A digest, since the path or the query of an address may hold a secret."""
    return hashlib.sha256(ascii((run_id, *parts)).encode()).hexdigest()
