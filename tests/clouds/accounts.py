"""Invented accounts, and the token servers that know them."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import parse_qs

import botocore.session
from azure.core.credentials import AccessToken
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.support import converse
from tests.support.server import as_json

NOVA = "bedrock:us.amazon.nova-pro-v1:0"
GEMINI = "vertex:gemini-3.8-flash"
CLAUDE = "vertex:claude-haiku-4-5@20251001"
CONVERSED = as_json(converse.whole({"text": "Fine."}, outputs=2))


def aws_session(key, secret, token=None):
    session = botocore.session.Session()
    session.set_credentials(key, secret, token)
    return session


class TemporaryKeys:
    """The credential service of a container. Each call gives new keys, which `issued` then holds."""

    def __init__(self, minutes=60):
        self.minutes = minutes
        self.issued = {}

    def __call__(self, request):
        number = len(self.issued) + 1
        secret, token = self.issued.setdefault(
            f"ASIA{number}", (f"CANARY-secret-{number}", f"CANARY-{number}")
        )
        expiry = datetime.now(UTC) + timedelta(minutes=self.minutes)
        keys = {"AccessKeyId": f"ASIA{number}", "SecretAccessKey": secret, "Token": token}
        return as_json({**keys, "Expiration": expiry.isoformat()})


@cache
def _private_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def service_account(token_server, **more):
    pem = _private_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {
        "type": "service_account",
        "project_id": "acme",
        "client_email": "robot@acme.example",
        "private_key": pem.decode(),
        "token_uri": f"{token_server.url}/token",
        **more,
    }


def key_file(folder, token_server):
    path = folder / "key.json"
    path.write_text(json.dumps(service_account(token_server)))
    return path


class GoogleTokens:
    """Trades a service account's assertion for a token, if that is signed and asks for the right scope."""

    def __init__(self):
        self.issued = []

    def __call__(self, request):
        [assertion] = parse_qs(request.body.decode())["assertion"]
        public_key = _private_key().public_key()
        pem = public_key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        if jwt.decode(assertion, pem)["scope"] != "https://www.googleapis.com/auth/cloud-platform":
            return as_json({"error": "invalid_scope"}, 400)
        self.issued.append(f"CANARY-google-{len(self.issued) + 1}")
        return as_json({"access_token": self.issued[-1], "expires_in": 3600})


class EntraCredential:
    """Gives a new token at each call, once `may_answer` is set. A call raises the first of `failures`."""

    def __init__(self, name="CANARY-entra", lifetime=3600):
        self.name = name
        self.lifetime = lifetime
        self.scopes = []
        self.failures = []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def get_token(self, scope):
        self.scopes.append(scope)
        token = f"{self.name}-{len(self.scopes)}"
        self.may_answer.wait(10)
        if self.failures:
            raise self.failures.pop(0)
        return AccessToken(token, int(time.time()) + self.lifetime)
