import json
import shutil
import socket
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx
import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal

from tests.ui.shop import PROTOCOLS, Shop, headers_of, until

CLIENTS = Path(__file__).parent / "clients"


class Host:
    """One uvicorn for many tests, since each takes a fifth of a second to stop."""

    def __init__(self, portal, port):
        self.portal = portal
        self.url = f"http://127.0.0.1:{port}"
        self.app = None
        self.open_requests = 0

    async def __call__(self, scope, receive, send):
        self.open_requests += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.open_requests -= 1


@pytest.fixture(scope="package")
def host():
    with socket.socket(proto=socket.IPPROTO_TCP) as listener, start_blocking_portal() as portal:
        listener.bind(("127.0.0.1", 0))
        host = Host(portal, listener.getsockname()[1])
        config = uvicorn.Config(host, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        serving = portal.start_task_soon(server.serve, [listener])
        until(lambda: server.started)
        with httpx.Client(
            trust_env=False, timeout=10, verify=False, limits=httpx.Limits(max_keepalive_connections=0)
        ) as host.http:
            yield host
        server.should_exit = True
        serving.result()


@pytest.fixture(params=list(PROTOCOLS))
def protocol(request):
    return request.param


@pytest.fixture
def open_shop(host, protocol, tmp_path):
    """Serves an agent whose model gives these steps."""
    with ExitStack() as stack:

        def start(*steps, store=None, **settings):
            shop = Shop(store or tmp_path / "runs.db", protocol, steps, **settings)
            stack.callback(shop.runtime.close)
            running = stack.enter_context(ExitStack())

            def restart_worker():
                running.close()
                running.enter_context(host.portal.wrap_async_context_manager(shop.app.lifespan()))

            restart_worker()
            shop.restart_worker = restart_worker
            stack.callback(shop.gate.set)
            host.app = shop.app
            shop.api = f"{host.url}/chat"
            shop.http = host.http
            return shop

        yield start


@pytest.fixture(scope="session")
def node():
    if not shutil.which("npm"):
        pytest.fail("These tests need Node.js 20 or later, and npm.")
    install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
    done = subprocess.run(install, cwd=CLIENTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["node", "tabs.mjs"], cwd=CLIENTS, text=True, **pipes) as process:
        yield process


class Tab:
    """A page that has loaded a conversation into the protocol's real client."""

    numbers = count()

    def __init__(self, node, shop, who, **options):
        self.node = node
        self.number = next(self.numbers)
        page = {"protocol": shop.protocol, "api": shop.api, "headers": headers_of(**who), "id": "c1"}
        self.do("open", page | shop.history(**who) | options)

    def do(self, command, argument=None):
        print(
            json.dumps({"tab": self.number, "command": command, "argument": argument}), file=self.node.stdin
        )
        self.node.stdin.flush()
        self.state = json.loads(self.node.stdout.readline())
        assert (self.state.get("thrown"), self.state["warnings"]) == (None, [])
        return self

    def until(self, condition):
        try:
            until(lambda: condition(self.do("state")))
        except AssertionError as error:
            error.add_note(json.dumps(self.state))
            raise
        return self

    def shows(self, text):
        return self.until(lambda tab: text in json.dumps(tab.state))

    def settled(self, status="ready"):
        self.until(lambda tab: tab.state["status"] in ("ready", "error"))
        assert self.state["status"] == status, self.state.get("error")
        return self

    @property
    def messages(self):
        return self.state["messages"]


@pytest.fixture
def open_tab(node):
    tabs = []

    def load(shop, may=None, **options):
        tabs.append(Tab(node, shop, {"may": may}, **options))
        return tabs[-1]

    yield load
    for tab in tabs:
        tab.do("leave")
