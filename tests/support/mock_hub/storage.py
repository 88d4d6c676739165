"""Git LFS: the batch call on the Hub, and the storage behind it, which has an origin of its own."""

from collections.abc import Callable
from typing import Any

from .state import Blobs
from .wire import Request, Response, require

LFS_JSON = "application/vnd.git-lfs+json"


class Storage:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.url = ""
        self.part_size = 64 * 1024
        """Larger files go in parts."""
        self.verify_url = ""
        self.xet: str | None = None
        """The `casUrl`. With one, the Hub takes large files by Xet alone."""
        self.read_from_xet: Callable[[str], bytes] | None = None
        """Fetches content from that store by its SHA-256."""
        self.sizes: dict[str, int] = {}
        self.parts: dict[tuple[str, int], str] = {}
        self.stored: set[str] = set()

    def batch(self, request: Request, asked: dict[str, Any]) -> Response:
        require(request.headers["Accept"] == request.headers["Content-Type"] == LFS_JSON, "wrong media type", 406)
        require((asked["operation"], asked["hash_algo"]) == ("upload", "sha256"), "only uploads by SHA-256")
        require(len(asked["objects"]) <= 256, "too many objects", 413)
        require({"basic", "multipart"} <= set(asked["transfers"]), "offer basic and multipart")
        if self.xet:
            return Response({"transfer": "xet", "objects": asked["objects"]})
        return Response({"transfer": "basic", "objects": [self.offer(**each) for each in asked["objects"]]})

    def offer(self, oid: str, size: int) -> dict[str, Any]:
        require(size > 0, "an empty file goes inline")
        if oid in self.stored:
            return {"oid": oid, "size": size}
        self.sizes[oid] = size
        upload: dict[str, Any] = {"href": f"{self.url}/object/{oid}?signature=signed-secret"}
        if size > self.part_size:
            # Not padded, so that sorting them as text gives the wrong order.
            numbers = range(1, -(-size // self.part_size) + 1)
            parts = {str(number): f"{self.url}/part/{oid}/{number}?signature=signed-secret" for number in numbers}
            upload = {"href": f"{self.url}/complete/{oid}", "header": {"chunk_size": str(self.part_size), **parts}}
        return {"oid": oid, "size": size, "actions": {"upload": upload, "verify": {"href": self.verify_url}}}

    def object(self, request: Request, oid: str) -> Response:
        require(self.blobs.add(request.chunks()) == oid, "the content does not match its hash")
        self.stored.add(oid)
        return Response(b"")

    def part(self, request: Request, oid: str, number: str) -> Response:
        expected = min(self.part_size, self.sizes[oid] - (int(number) - 1) * self.part_size)
        require(request.length == expected, "the part has the wrong size")
        etag = self.parts[oid, int(number)] = self.blobs.add(request.chunks())
        return Response(b"", headers={"ETag": f'"{etag}"'})

    def complete(self, request: Request, oid: str) -> Response:
        listed = [(part["partNumber"], part["etag"].strip('"')) for part in request.json()["parts"]]
        require(all(self.parts.get((oid, number)) == etag for number, etag in listed), "no such part", 404)
        require(self.blobs.add(self.blobs.read(etag) for _, etag in listed) == oid, "the parts do not match the hash")
        for number, _ in listed:
            del self.parts[oid, number]
        self.stored.add(oid)
        return Response({})

    def verify(self, request: Request) -> Response:
        asked = request.json()
        require(self.has(asked["oid"], asked["size"]), "no such object", 404)
        return Response({})

    def has(self, oid: str, size: int) -> bool:
        if oid not in self.stored and self.read_from_xet and self.blobs.add([self.read_from_xet(oid)]) == oid:
            self.stored.add(oid)
        return oid in self.stored and (self.blobs.folder / oid).stat().st_size == size
