"""What browsers are told: to run nothing but our own files, and where our cookie belongs."""

from flask import Flask, Response, request
from flask.sessions import SecureCookieSessionInterface

HEADERS = {
    # Bootstrap draws its arrows and ticks as data: images.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # static files bring their own
}


class _MountedCookie(SecureCookieSessionInterface):
    """Follows the prefix and the scheme by which the request came."""

    def get_cookie_path(self, app: Flask) -> str:
        return request.script_root or "/"

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure or super().get_cookie_secure(app)


def register(app: Flask) -> None:
    app.config.update(SESSION_COOKIE_NAME="engine_ext", SESSION_COOKIE_SAMESITE="Lax")
    app.session_interface = _MountedCookie()
    app.after_request(_add_headers)


def _add_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
