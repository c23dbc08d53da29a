"""An issuer of RS256 tokens, about as large as those of Auth0 or Keycloak."""

import json
import os
import time
from base64 import urlsafe_b64encode
from functools import cache

from .process import output_of
from .rig import Rig
from .tidegate import Settings

ISSUER, AUDIENCE = "https://id.example.com/", "shop"


def _encoded(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._key = rig.write("pem", output_of(["openssl", "genrsa", 2048]))
        public = rig.write("pem", output_of(["openssl", "pkey", "-pubout", "-in", self._key]))
        self.jwt: Settings = {"key_file": str(public), "issuer": ISSUER, "audience": AUDIENCE}

    def token(self, user: str) -> str:
        text, signature = self._unsigned(user), self._rig.path("sig")
        signing = ("-sha256", "-sign", self._key, "-out", signature)
        output_of(["openssl", "dgst", *signing, self._rig.write("txt", text)])
        return f"{text}.{_encoded(signature.read_bytes())}"

    def forged(self, user: str) -> str:
        """Its signature is a smaller number than the modulus, so it takes a whole check."""
        return f"{self._unsigned(user)}.{_encoded(bytes(1) + os.urandom(255))}"

    @staticmethod
    def _unsigned(user: str) -> str:
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": user, "iat": now, "exp": now + 86400}
        claims |= {"plan": "pro", "scope": "openid profile email orders:read orders:write"}
        parts = ({"alg": "RS256", "typ": "JWT", "kid": "one"}, claims)
        return ".".join(_encoded(json.dumps(part).encode()) for part in parts)


@cache
def issuer_of(rig: Rig) -> Issuer:
    return Issuer(rig)
