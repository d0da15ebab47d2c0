"""The page's loopback server. It answers only its own page, and reads no file by a name that a request gives."""

import asyncio
import hmac
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from .page import get_media_type
from .page_rows import RowQuery
from .session import ReviewSession

HOST = "127.0.0.1"
DEFAULT_PORT = 8742
MAX_NAME_LENGTH = 100
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def _create_middleware(token: str) -> Any:
    """Return middleware that checks a request's host, origin and token, and turns errors into responses."""

    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        # The port is not checked, since an SSH tunnel may change it.
        if request.host.partition(":")[0] not in (HOST, "localhost"):
            raise web.HTTPForbidden(text=f"This server answers only at {HOST} and localhost.")
        if request.headers.get("Origin") not in (None, f"http://{request.host}"):
            raise web.HTTPForbidden(text="This server answers only its own page.")
        request_token = request.path.removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(request_token.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that robusttrainer review printed when it last began.")
        try:
            response = await handler(request)
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        except OSError as error:
            raise web.HTTPInsufficientStorage(text=f"The decisions file cannot be written ({error}).") from error
        response.headers.update(RESPONSE_HEADERS)
        return response

    return check_request


def _validate_name(name: Any) -> str:
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"A reviewer's name is a text of at most {MAX_NAME_LENGTH} characters.")
    return name


def _get_reviewer(request: web.Request) -> str:
    return _validate_name(request.query.get("reviewer", ""))


def _parse_integers(request: web.Request, name: str) -> list[int]:
    return [int(value) for value in request.query.get(name, "").split(",") if value]


def _parse_query(request: web.Request) -> RowQuery:
    parameters = request.query
    fields: dict[str, Any] = {name: parameters[name] for name in ("view", "search", "data_issue") if name in parameters}
    fields |= {name: int(parameters[name]) for name in ("class_id", "duplicate_of", "offset") if parameters.get(name)}
    return RowQuery(**fields)


async def _respond_from_thread(function: Callable[..., Any], *arguments: Any) -> web.Response:
    """Return the result of `function` as JSON, without blocking other requests."""
    return web.json_response(await asyncio.to_thread(function, *arguments))


def _create_application(session: ReviewSession, token: str) -> web.Application:
    routes = web.RouteTableDef()

    @routes.get(f"/{token}")
    async def redirect_to_page(request: web.Request) -> web.Response:
        raise web.HTTPFound(f"/{token}/")

    @routes.get(f"/{token}/")
    async def get_page(request: web.Request) -> web.Response:
        return web.Response(text=await asyncio.to_thread(session.render_page), content_type="text/html")

    @routes.get(f"/{token}/state")
    async def get_state(request: web.Request) -> web.Response:
        known_revisions = tuple(_parse_integers(request, "known"))
        return await _respond_from_thread(session.get_state_if_changed, _get_reviewer(request), known_revisions)

    @routes.get(f"/{token}/batch")
    async def get_batch(request: web.Request) -> web.Response:
        return await _respond_from_thread(session.get_batch, _get_reviewer(request), _parse_query(request))

    @routes.get(f"/{token}/rows")
    async def get_rows(request: web.Request) -> web.Response:
        indices = _parse_integers(request, "indices")
        return await _respond_from_thread(session.get_rows, _get_reviewer(request), _parse_query(request), indices)

    @routes.get(f"/{token}/overview")
    async def get_overview(request: web.Request) -> web.Response:
        return await _respond_from_thread(session.get_overview)

    @routes.get(f"/{token}/thumbnails/{{row}}")
    async def get_thumbnail(request: web.Request) -> web.Response:
        if not (thumbnail := session.get_thumbnail(int(request.match_info["row"]))):
            raise web.HTTPNotFound(text="The report has no image of this row.")
        return web.Response(body=thumbnail, content_type=get_media_type(thumbnail))

    @routes.get(f"/{token}/decisions")
    async def get_decisions(request: web.Request) -> web.Response:
        return await _respond_from_thread(lambda: session.file.get_decisions().to_dict())

    @routes.post(f"/{token}/decisions")
    async def save_decisions(request: web.Request) -> web.Response:
        if not isinstance(changes := await request.json(), list):
            raise ValueError("The request's body must be a list of decisions.")
        return await _respond_from_thread(session.save_decisions, _get_reviewer(request), changes)

    @routes.post(f"/{token}/reviewer")
    async def rename_reviewer(request: web.Request) -> web.Response:
        new_name = _validate_name(await request.json())
        return await _respond_from_thread(session.rename_reviewer, _get_reviewer(request), new_name)

    application = web.Application(middlewares=[_create_middleware(token)])
    application.add_routes(routes)
    return application


def open_listener(port: int | None) -> socket.socket:
    """Listen on `port`. Without one, prefer `DEFAULT_PORT`: a browser stores the reviewer's name by port."""
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return open_listener(0)
        raise OSError(f"Cannot listen on port {port} ({error.strerror}). Name another --port, or none.") from error


async def serve_review(session: ReviewSession, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serve `session` until the task is cancelled. `on_ready` is called with the page's URL."""
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_create_application(session, token), access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        on_ready(f"http://{HOST}:{listener.getsockname()[1]}/{token}/")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
