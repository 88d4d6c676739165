"""A stateful Hub on loopback, for tests. `fixtures` offers it to pytest; the rest needs only the standard library.

It is stricter than the real one: listings come in short pages, a commit must name its parent, a binary may not be
inlined, a large file's bytes must have arrived and match their hash, and storage refuses any request with a token.
It refuses a commit that is larger than the official clients would send, and `Hub.time_out` makes smaller ones too slow.
"""

from .server import Hub
from .wire import Refusal, Request, Response

__all__ = ["Hub", "Refusal", "Request", "Response"]
