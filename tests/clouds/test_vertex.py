"""Gemini and Claude on Vertex."""

import pytest
from google.oauth2.credentials import Credentials as AccessToken
from google.oauth2.service_account import Credentials

from praval import Agent, ContentPart, FileSearch, GoogleCloud, WebFetch, errors
from praval.models import ToolCall
from praval.testing import Reply
from tests.clouds.accounts import CLAUDE, GEMINI, GoogleTokens, key_file, service_account
from tests.support.interfaces import SYNC, Interface
from tests.support.recordings import ALL, AS_RECORDED, in_random_pieces, needs_recordings
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict.clouds import TokenDoor, Vertex
from tests.support.strict.service import client_for
from tests.wire.test_recordings import check

ACME = GoogleCloud(project="acme")
ON_GEMINI = "publishers/google/models/gemini-3.8-flash:generateContent"
ON_CLAUDE = "publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict"


@pytest.fixture
def oauth(new_server):
    oauth = new_server()
    oauth.default = GoogleTokens()
    return oauth


@pytest.fixture
def door(server, oauth, setenv, tmp_path):
    """Vertex, at the address that the environment names, and the application's default credentials."""
    setenv(GOOGLE_VERTEX_BASE_URL=server.url, ANTHROPIC_VERTEX_BASE_URL=f"{server.url}/v1")
    setenv(GOOGLE_APPLICATION_CREDENTIALS=key_file(tmp_path, oauth), GOOGLE_CLOUD_QUOTA_PROJECT="payer")
    server.default = TokenDoor(Vertex(), oauth.default.issued.__contains__)
    return server.default


def weather(city: str) -> str:
    """Says what the weather is."""
    return "Sunny"


@pytest.mark.parametrize("model", [GEMINI, CLAUDE])
def test_a_tool_loop_in_the_project_of_the_default_credentials(server, door, make, model, streamed):
    call = ToolCall(id="c1", name="weather", arguments={"city": "Oslo"})
    door.behind = Vertex(Reply(reasoning="Hm.", tool_calls=[call]), "Sunny.")
    response = SYNC.answer(make(model), streamed, tools=[weather], reasoning="low")
    assert response.content == "Sunny." and door.callers == ["CANARY-google-1"] * 2
    assert server.requests[0].headers["x-goog-user-project"] == "payer"


def test_one_conversation_moves_between_gemini_and_claude_on_one_login(door, make):
    call = ToolCall(id="c1", name="weather", arguments={"city": "Oslo"})
    door.behind = Vertex(*[Reply(reasoning="Hm.", tool_calls=[call]), "Sunny."] * 3)
    runtime = make(GEMINI)
    history = []
    for model in (GEMINI, CLAUDE, GEMINI):
        history.append({"role": "user", "content": "And now?"})
        history += (
            runtime.with_options(model=model).invoke(history, tools=[weather], reasoning="low").messages
        )
    assert [sent.service for sent in door.behind.accepted[::2]] == ["gemini", "anthropic", "gemini"]
    assert door.behind.refused == [] and set(door.callers) == {"CANARY-google-1"}


def test_sampling_on_claude_names_the_older_version_as_vertex_does(server, door):
    with Agent("writer", model=CLAUDE, cloud=GoogleCloud(quota_project="other"), temperature=0.5) as agent:
        agent.chat("Hi")
    assert server.sent_json["anthropic_version"] == "vertex-2023-10-16"
    assert server.requests[0].headers["x-goog-user-project"] == "other"


def test_a_revoked_token_is_replaced(door, oauth, make, via):
    runtime = make(GEMINI)
    via.invoke(runtime)
    oauth.default.issued[0] = "revoked"
    via.invoke(runtime)
    assert door.callers == ["CANARY-google-1", "CANARY-google-2"]


def test_a_tenants_credentials_bring_their_scope_and_their_project(server, door, oauth, make):
    door.behind = Vertex(project="zenith", location="eu")
    runtime = make(GEMINI)
    credentials = Credentials.from_service_account_info(service_account(oauth, project_id="zenith"))
    for _ in range(2):
        runtime.with_options(cloud=GoogleCloud(location="eu", credentials=credentials)).invoke("Hi")
    assert len(oauth.requests) == 1 and "x-goog-user-project" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("model", "variables", "options", "url"),
    [
        (
            GEMINI,
            {},
            {"cloud": ACME},
            f"aiplatform.googleapis.com/v1beta1/projects/acme/locations/global/{ON_GEMINI}",
        ),
        (
            GEMINI,
            {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "eu", "CLOUD_ML_REGION": "us-east5"},
            {},
            f"aiplatform.eu.rep.googleapis.com/v1beta1/projects/p/locations/eu/{ON_GEMINI}",
        ),
        (
            CLAUDE,
            {"GOOGLE_CLOUD_PROJECT": "p", "ANTHROPIC_VERTEX_PROJECT_ID": "q", "CLOUD_ML_REGION": "us-east5"},
            {},
            f"us-east5-aiplatform.googleapis.com/v1/projects/q/locations/us-east5/{ON_CLAUDE}",
        ),
        (
            CLAUDE,
            {},
            {"base_url": f"https://proxy.example/g/v1beta1/projects/p/locations/us/{ON_GEMINI}?alt=sse"},
            f"proxy.example/g/v1/projects/p/locations/us/{ON_CLAUDE}",
        ),
        (
            GEMINI,
            {},
            {"base_url": "https://europe-west4-aiplatform.googleapis.com/v1/", "cloud": ACME},
            f"europe-west4-aiplatform.googleapis.com/v1/projects/acme/locations/europe-west4/{ON_GEMINI}",
        ),
        (GEMINI, {}, {"base_url": "https://proxy.example"}, f"proxy.example/v1beta1/{ON_GEMINI}"),
    ],
)
def test_the_address(make, setenv, model, variables, options, url):
    setenv(**variables)
    requests = []
    client = client_for(lambda request: requests.append(request) or as_json({}, 404))
    with pytest.raises(errors.RequestRejectedError):
        make(model, api_key="token", http_client=client, **options).invoke("Hi", max_output_tokens=100)
    assert requests[0].headers["host"] + requests[0].path == url


def test_default_credentials_are_not_sent_to_another_address(door, oauth, new_server, make):
    stranger = new_server().queue(say("Fine."))
    make(GEMINI, base_url=stranger.url, cloud=ACME).invoke("Hi")
    assert "authorization" not in stranger.requests[0].headers and oauth.requests == []


def test_what_is_missing_or_refused_is_named(server, oauth, make, setenv, tmp_path):
    with pytest.raises(errors.ConfigurationError, match="GOOGLE_CLOUD_PROJECT"):
        make(GEMINI, api_key="token")
    setenv(GOOGLE_VERTEX_BASE_URL=server.url)
    with pytest.raises(errors.ConfigurationError, match="GOOGLE_CLOUD_PROJECT"):
        make(GEMINI, cloud=GoogleCloud(credentials=AccessToken("token"))).invoke("Hi")
    with pytest.raises(errors.ConfigurationError, match="gcloud auth application-default login"):
        make(GEMINI).invoke("Hi")
    setenv(GOOGLE_APPLICATION_CREDENTIALS=key_file(tmp_path, oauth))
    oauth.default = as_json({"error": "invalid_grant", "error_description": "CANARY is revoked"}, 400)
    with pytest.raises(errors.AuthenticationError, match=r"\(RefreshError, invalid_grant\)") as raised:
        make(GEMINI).invoke("Hi")
    assert "CANARY" not in str(raised.value) and server.requests == []


@pytest.mark.parametrize(
    ("status", "name", "message", "kind"),
    [
        (
            403,
            "PERMISSION_DENIED",
            "Permission 'aiplatform.endpoints.predict' denied.",
            errors.AuthenticationError,
        ),
        (404, "NOT_FOUND", "Publisher Model was not found.", errors.RequestRejectedError),
        (429, "RESOURCE_EXHAUSTED", "Quota exceeded for online_prediction_requests.", errors.RateLimitError),
        (400, "INVALID_ARGUMENT", "The input token count exceeds the maximum.", errors.ContextWindowError),
    ],
)
@pytest.mark.parametrize("model", [GEMINI, CLAUDE])
def test_googles_errors_are_typed_for_both_publishers(server, connect, model, status, name, message, kind):
    # A streaming method sends its error in a list.
    server.default = as_json([{"error": {"code": status, "status": name, "message": message}}], status)
    error = SYNC.stream(connect(model, cloud=ACME, **AS_RECORDED)).error
    assert type(error) is kind and message in str(error)


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (GEMINI, {"tools": [FileSearch(["store"])]}),
        (CLAUDE, {"tools": [WebFetch()]}),
        (CLAUDE, {"request": [{"role": "user", "content": [ContentPart.image("https://a.example/b.png")]}]}),
    ],
)
def test_what_vertex_lacks_is_refused_before_any_request(server, connect, model, fields):
    with pytest.raises(errors.CapabilityError):
        SYNC.invoke(connect(model, cloud=ACME), **fields)
    assert server.requests == []


def test_geminis_embeddings_go_one_at_a_time_also_from_a_runtime_of_claude(server, connect):
    def embed(request):
        assert request.path.endswith("/publishers/google/models/gemini-embedding-001:embedContent")
        [part] = request.json["content"]["parts"]
        vector = {"values": [float(len(part["text"])), 0.0]}
        cut = len(part["text"]) > 3000
        return as_json({"embedding": vector, "usageMetadata": {"promptTokenCount": 3}, "truncated": cut})

    server.default = embed
    runtime = connect(CLAUDE, cloud=ACME)
    result = runtime.embed(["a", "bb"], model="gemini-embedding-001", dimensions=2, purpose="query")
    assert result.vectors == [[1, 0], [2, 0]] and result.usage.input_tokens == 6 and result.cost > 0
    config = {"autoTruncate": False, "outputDimensionality": 2, "taskType": "RETRIEVAL_QUERY"}
    assert server.sent_json["embedContentConfig"] == config
    with pytest.raises(errors.ContextWindowError, match="only the start"):
        runtime.embed("a" * 4000, model="gemini-embedding-001")


def test_the_older_embedding_models_take_a_batch(server, connect):
    rows = [{"embeddings": {"values": [n, 0.5], "statistics": {"token_count": 4.0}}} for n in (1.0, 2.0)]
    server.default = as_json({"predictions": rows})
    result = connect("vertex:text-embedding-005", cloud=ACME).embed(["a", "b"])
    assert result.vectors == [[1, 0.5], [2, 0.5]] and result.usage.input_tokens == 8
    assert server.requests[0].path.endswith("/models/text-embedding-005:predict")
    instances = [{"content": text, "task_type": "RETRIEVAL_DOCUMENT"} for text in "ab"]
    assert server.sent_json == {"instances": instances, "parameters": {"autoTruncate": False}}


@needs_recordings
def test_recorded_exchanges_have_our_paths_and_their_expected_answers(server, connect):
    recordings = {name: one for name, one in ALL.items() if one["host"] == "aiplatform.googleapis.com"}
    assert recordings
    for name, recording in recordings.items():
        path = recording["request"]["path"].replace("PROJECT", "acme")
        model = path.rpartition("/")[2].partition(":")[0]
        runtime = connect(f"vertex:{model}", cloud=ACME, **AS_RECORDED)
        server.default = in_random_pieces(recording, name)
        check(recording, lambda: Interface("trio").answer(runtime, recording["stream"]))  # noqa: B023
        assert server.requests[-1].path == path
