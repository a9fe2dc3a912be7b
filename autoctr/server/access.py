"""Who may change the model."""

import hmac
import ipaddress
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

TOKEN_VARIABLE = "AUTOCTR_TOKEN"

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


@dataclass(frozen=True)
class Access:
    is_on_loopback: bool
    token: str = field(default="", repr=False)

    @property
    def can_observe(self) -> bool:
        return self.is_on_loopback or bool(self.token)

    def require_right_to_observe(self, headers: Headers) -> None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if not (scheme.lower() == "bearer" and is_right):
                problem = "the token is wrong" if given else "observing needs the server's token"
                advice = f"send its {TOKEN_VARIABLE} in the header 'Authorization: Bearer TOKEN'"
                raise HTTPException(401, f"{problem}; {advice}", {"WWW-Authenticate": "Bearer"})
        elif not (self.is_on_loopback and _is_from_this_machine(headers)):
            raise HTTPException(
                403,
                "observing changes the model, so off loopback, through a proxy or from a web page it needs "
                f"a token; start the server with {TOKEN_VARIABLE} set",
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_from_this_machine(headers: Headers) -> bool:
    """A proxy reaches loopback on behalf of others, and so does a browser that shows another site's page."""
    place = headers.get("host", "localhost")
    host = place[1:].partition("]")[0] if place.startswith("[") else place.partition(":")[0]
    is_own_page = headers.get("origin") in (None, f"http://{place}")
    return is_loopback(host) and is_own_page and not any(name in headers for name in _PROXY_HEADERS)
