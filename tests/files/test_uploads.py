"""`upload` and `delete_upload`: the protocols, retries, cancels and bad input."""

import os
import random
import socket
import threading
import time
import tracemalloc
from datetime import timedelta

import anyio
import httpx
import pytest

from praval import Budget, ContentPart, ModelRuntime, Retry, Telemetry, Timeouts, errors
from praval.testing import ScriptedProvider
from praval.wire.gemini import files as gemini
from tests.files.services import PIECE_BYTES, FormFiles, ResumableFiles
from tests.support.server import Response, as_json, wait_until

PDF = b"%PDF-1.7\r\n--\r\n" + random.Random(1).randbytes(2500)
PIECE = 1024
VENDORS = ["openai", "anthropic", "gemini"]


@pytest.fixture
def report(tmp_path):
    path = tmp_path / "report.pdf"
    path.write_bytes(PDF)
    return path


@pytest.fixture
def files(server, monkeypatch):
    """Serves a vendor's files. Gemini's pieces are small, so that a small file takes several."""

    def serve(vendor, **options):
        monkeypatch.setattr(gemini, "_PIECE_BYTES", PIECE)
        server.default = ResumableFiles(piece_bytes=PIECE, **options) if vendor == "gemini" else FormFiles()
        return server.default

    return serve


@pytest.fixture
def at(connect, server):
    return lambda vendor, **options: connect(
        f"{vendor}:test", base_url=server.url if vendor == "gemini" else f"{server.url}/v1", **options
    )


def sparse(path, size):
    with path.open("wb") as file:
        file.write(b"%PDF-")
        file.truncate(size)
    return path


@pytest.mark.parametrize("vendor", VENDORS)
def test_upload_and_delete(via, server, files, at, report, vendor):
    service = files(vendor)
    runtime = at(vendor, budget=Budget(requests=1, scope="runtime"))
    part = via.call(runtime, "upload", report)
    [(id, held)] = service.files.items()
    assert held[:3] == ("report.pdf", "application/pdf", PDF)
    assert (part.type, part.mime_type, part.filename) == ("file", "application/pdf", "report.pdf")
    assert part.file_id.endswith(id) and part.data is None
    assert part.held_by == f"{vendor}@127.0.0.1:{server.port}"
    assert via.call(runtime, "delete_upload", part) is True
    assert (service.files, runtime.cost) == ({}, 0)
    assert via.call(runtime, "delete_upload", part) is False


@pytest.mark.anyio
async def test_through_the_callers_client(files, at, report):
    service = files("openai")
    async with httpx.AsyncClient(trust_env=False) as client:
        await at("openai", http_client=client).aupload(str(report))
    assert service.files["file-1"][2] == PDF


def test_the_type_comes_from_the_content_or_the_caller(files, at, tmp_path):
    files("openai")
    (tmp_path / "scan.dat").write_bytes(b"\x89PNG....")
    (tmp_path / "rows").write_text("a,b")
    assert at("openai").upload(tmp_path / "scan.dat").type == "image"
    assert at("openai").upload(tmp_path / "rows", "text/csv").mime_type == "text/csv"
    with pytest.raises(errors.InvalidRequestError, match="pass `mime_type`"):
        at("openai").upload(tmp_path / "rows")


@pytest.mark.parametrize(
    ("vendor", "arrives"),
    [
        ("openai", "Zürich %22a%22%0D%0AX-Evil: 1%5C.pdf"),
        ("anthropic", "Zürich _a___X-Evil_ 1_.pdf"),
        ("gemini", 'Zürich "a"\r\nX-Evil: 1\\.pdf'),
    ],
)
def test_a_name_stays_text(files, at, report, vendor, arrives):
    service = files(vendor)
    name = 'Zürich "a"\r\nX-Evil: 1\\.pdf'
    assert at(vendor).upload(report, filename=name).filename == name
    assert [held[0] for held in service.files.values()] == [arrives]


def test_a_name_that_is_not_unicode(files, at, report):
    files("openai")
    odd = report.rename(report.with_name(os.fsdecode(b"caf\xe9.pdf")))
    assert ContentPart.model_validate_json(at("openai").upload(odd).model_dump_json()).filename == "caf?.pdf"


@pytest.mark.parametrize(
    ("vendor", "field"), [("openai", "expires_after[seconds]"), ("anthropic", "expires_in_seconds")]
)
def test_expiry(files, at, report, vendor, field):
    service = files(vendor)
    at(vendor).upload(report, expires_in=timedelta(days=1))
    at(vendor).upload(report, expires_in=3600.5)
    assert [held[3][field] for held in service.files.values()] == ["86400", "3600"]


@pytest.mark.parametrize(
    ("vendor", "expires_in", "cure"),
    [
        ("openai", 60, "from 3,600 to 2,592,000"),
        ("anthropic", timedelta(days=91), "to 7,776,000"),
        ("openai", "1h", "seconds"),
        ("openai", float("nan"), "seconds"),
        ("gemini", 3600, "48 hours"),
    ],
)
def test_a_wrong_expiry_is_refused(server, at, report, vendor, expires_in, cure):
    with pytest.raises(errors.InvalidRequestError, match=cure):
        at(vendor).upload(report, expires_in=expires_in)
    assert server.requests == []


def test_what_is_no_file_is_refused(server, at, tmp_path):
    (tmp_path / "empty.txt").touch()
    os.mkfifo(tmp_path / "pipe.txt")
    causes = {
        tmp_path / "absent.pdf": "No such file",
        tmp_path: "not a regular file",
        tmp_path / "pipe.txt": "not a regular file",
        tmp_path / "empty.txt": "empty",
        "a\0b": "null",
        b"%PDF-": "path of a file, not bytes",
    }
    for source, cause in causes.items():
        with pytest.raises(errors.InvalidRequestError, match=cause):
            at("openai").upload(source)
    assert server.requests == []


@pytest.mark.parametrize(("vendor", "mebibytes"), [("openai", 512), ("anthropic", 500), ("gemini", 2048)])
def test_a_file_over_the_limit_is_refused(server, at, tmp_path, vendor, mebibytes):
    with pytest.raises(errors.CapabilityError, match=f"at most {mebibytes} MiB"):
        at(vendor).upload(sparse(tmp_path / "big.pdf", mebibytes * 2**20 + 1))
    assert server.requests == []


def test_other_providers_take_no_uploads(connect, report):
    for runtime in (connect("groq:test"), connect("ollama:test"), ModelRuntime(ScriptedProvider())):
        with pytest.raises(errors.CapabilityError, match=r"takes no uploads.*ContentPart\.file"):
            runtime.upload(report)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_retry_sends_the_whole_file_again(via, server, files, at, report, vendor):
    service = files(vendor)
    server.queue(as_json({}, 503), Response(raw=True, end="reset"))
    via.call(at(vendor), "upload", report)
    assert [held[2] for held in service.files.values()] == [PDF]


@pytest.mark.parametrize("reply", [{}, {"id": None}, {"id": "../models"}])
def test_a_reply_without_an_id_is_an_error(server, at, report, reply):
    server.default = as_json(reply)
    with pytest.raises(errors.InvalidResponseError):
        at("openai").upload(report)


def test_a_file_that_changes_is_not_sent_as_a_mixture(via, server, at, report):
    def change(request):
        report.write_bytes(PDF[::-1] + b"more")
        return as_json({}, 503)

    server.queue(change)
    with pytest.raises(errors.InvalidRequestError, match="changed while it was being sent"):
        via.call(at("openai"), "upload", report)
    assert len(server.requests) == 1
    assert wait_until(lambda: not server.open)


@pytest.mark.parametrize("lost", [1, 2, 3], ids=["first", "middle", "last"])
def test_gemini_goes_on_after_a_piece_whose_reply_was_lost(server, files, at, report, lost):
    service = files("gemini")

    def take_it_and_hang_up(request):
        service(request)
        return Response(raw=True, end="reset")

    server.queue(*[service] * lost, take_it_and_hang_up)
    at("gemini").upload(report)
    assert [held[2] for held in service.files.values()] == [PDF]
    assert len(service.sessions) == 1


def test_gemini_goes_on_from_the_middle_of_a_piece(server, files, at, report):
    service = files("gemini")

    def take_some(request):
        service.sessions["up1"][3].extend(request.body[:256])
        return as_json({}, 503)

    server.queue(service, take_some)
    at("gemini").upload(report)
    assert service.files["up1"][2] == PDF


@pytest.mark.slow
@pytest.mark.parametrize("size", [2 * PIECE_BYTES, 2 * PIECE_BYTES + 1])
def test_geminis_pieces_have_its_real_size(server, at, tmp_path, size):
    service = server.default = ResumableFiles()
    data = b"%PDF-" + random.Random(2).randbytes(size - 5)
    (tmp_path / "big.pdf").write_bytes(data)
    at("gemini").upload(tmp_path / "big.pdf")
    assert service.files["up1"][2] == data


def test_a_piece_that_gemini_refuses_raises_its_error(server, files, at, report):
    service = files("gemini")
    server.queue(service, as_json({"error": {"message": "Unsupported MIME type"}}, 400))
    with pytest.raises(errors.RequestRejectedError, match="Unsupported MIME type"):
        at("gemini").upload(report)


def test_the_key_and_the_bytes_stay_with_geminis_own_host(new_server, files, at, report):
    stranger = new_server()
    service = files("gemini", named_host=stranger.url)
    at("gemini").upload(report)
    assert service.files["up1"][2] == PDF and stranger.connections == 0


def test_it_waits_for_gemini_to_process_the_file(via, server, files, at, report):
    files("gemini", states=["PROCESSING", "ACTIVE"])
    assert via.call(at("gemini"), "upload", report).file_id == f"{ResumableFiles.HOME}/v1beta/files/up1"
    assert server.requests[-1].method == "GET"


@pytest.mark.parametrize(
    ("state", "kind", "words"),
    [
        ("FAILED", errors.ProviderError, "The video is broken"),
        pytest.param(
            "PROCESSING", errors.ProviderTimeoutError, r"Timeouts\(total=\)", marks=pytest.mark.slow
        ),
    ],
)
def test_a_file_that_never_becomes_active_is_an_error_and_is_removed(files, at, report, state, kind, words):
    service = files("gemini", states=["PROCESSING", state])
    with pytest.raises(kind, match=words):
        at("gemini", timeouts=Timeouts(total=1)).upload(report)
    assert service.files == {}


def test_only_an_upload_of_this_provider_is_deleted(server, new_server, files, at, connect, report):
    files("openai")
    part = at("openai").upload(report)
    other = new_server()
    with pytest.raises(errors.CapabilityError, match="provider that holds it"):
        connect("openai:test", base_url=other.url).delete_upload(part)
    for wrong in ("file-1", ContentPart.file(report), part.model_copy(update={"file_id": "../models/x"})):
        with pytest.raises(errors.InvalidRequestError, match="that `upload` gave"):
            at("openai").delete_upload(wrong)
    assert (len(server.requests), other.requests) == (1, [])


def test_a_captured_upload_is_sent_whole(files, at, report):
    service = files("openai")
    at("openai", telemetry=Telemetry(capture_wire=True)).upload(report)
    assert service.files["file-1"][2] == PDF


class Sink:
    """Takes one request and keeps none of it. It stops reading after `most` bytes, and may then refuse."""

    def __init__(self, most=None, refusal=None):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(10)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.received = 0
        self.go_on = threading.Event()
        self._thread = threading.Thread(target=self._serve, args=(most, refusal), daemon=True)
        self._thread.start()

    def _serve(self, most, refusal):
        with self._listener, self._listener.accept()[0] as sock, sock.makefile("rb") as reader:
            lines = list(iter(reader.readline, b"\r\n"))
            size = next(int(line[15:]) for line in lines if line.lower().startswith(b"content-length:"))
            while self.received < (most or size):
                self.received += len(reader.read1(2**16))
            if most is None or refusal:
                sock.sendall(refusal or b'HTTP/1.1 200 OK\r\ncontent-length: 15\r\n\r\n{"id":"file-1"}')
                return
            self.go_on.wait(10)
            try:
                while reader.read1(2**20):
                    pass
            except ConnectionError:
                pass

    def has_ended(self):
        self.go_on.set()
        self._thread.join(5)
        return not self._thread.is_alive()


@pytest.mark.anyio
async def test_a_cancel_in_mid_upload_closes_the_connection(connect, tmp_path):
    sink = Sink(most=2**16)
    runtime = connect("openai:test", base_url=sink.url)
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.aupload, sparse(tmp_path / "big.pdf", 400 * 2**20))
        assert await anyio.to_thread.run_sync(wait_until, lambda: sink.received >= 2**16, 5)
        group.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(sink.has_ended)


@pytest.mark.slow
def test_a_refusal_in_mid_upload_is_the_error(via, connect, tmp_path):
    sink = Sink(most=2**16, refusal=b"HTTP/1.1 401 No\r\ncontent-length: 7\r\n\r\nBad key")
    runtime = connect("openai:test", base_url=sink.url, retry=Retry(attempts=1))
    with pytest.raises(errors.AuthenticationError):
        via.call(runtime, "upload", sparse(tmp_path / "big.pdf", 100 * 2**20))


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_large_file_takes_little_memory_and_leaves_the_loop_free(connect, tmp_path):
    sink = Sink()
    runtime = connect("openai:test", base_url=sink.url)
    pauses = []

    async def tick():
        while True:
            began = time.thread_time()
            await anyio.sleep(0.001)
            pauses.append(time.thread_time() - began)

    tracemalloc.start()
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(tick)
            await runtime.aupload(sparse(tmp_path / "big.pdf", 500 * 2**20))
            group.cancel_scope.cancel()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sink.received > 500 * 2**20
    assert peak < 10 * 2**20
    assert len(pauses) > 20 and max(pauses) < 0.1
