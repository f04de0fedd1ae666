"""A folder of plain files, as a page needs them."""

import contextlib
from pathlib import Path

from aiohttp import web

# A machine's own table of types may be missing, or wrong about scripts.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".wasm": "application/wasm",
}


def file_response(path: Path) -> web.FileResponse:
    kind = _TYPES.get(path.suffix.lower())
    return web.FileResponse(path, headers={"Content-Type": kind} if kind else None)


def find_file(folder: Path, name: str) -> Path:
    """Nothing hidden, and nothing that a link or `..` leads to outside the folder."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        root, path = folder.resolve(), folder / name
        path = (path / "index.html" if path.is_dir() else path).resolve()
        parts = [*Path(name).parts, *path.relative_to(root).parts]
        if path.is_file() and not any(part.startswith(".") for part in parts):
            return path
    raise web.HTTPNotFound


def folder_response(folder: Path, request: web.Request) -> web.StreamResponse:
    """For a route whose `name` is the rest of the path."""
    name = request.match_info["name"]
    path = find_file(folder, name)
    if name and not name.endswith("/") and (folder / name).is_dir():
        # The page's relative links start from here.
        return web.Response(status=302, headers={"Location": f"./{request.rel_url.raw_name}/"})
    return file_response(path)
