"""Refuses requests from other users of the machine and from other web sites, and restricts what the page may load.

The token is the first segment of each path. A cookie would also be sent to every other port of the host.
"""

import secrets

from flask import Flask, Response, abort, request

LOOPBACK_HOSTS = ["127.0.0.1", "localhost"]  # with any port, since a tunnel may use another one
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
FIGURE_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"
HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
MAX_REQUEST_BYTES = 1 << 20


def restrict_access(app: Flask, token: str) -> None:
    """Serve only requests whose path starts with `token`, and that no page of another origin sent."""
    app.config.update(TRUSTED_HOSTS=LOOPBACK_HOSTS, MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)

    @app.before_request
    def check_request() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the URL that `sanitizer review` printed, which has the token.")
        is_own_origin = request.origin in (None, f"{request.scheme}://{request.host}")
        is_own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        if not (is_own_origin and (is_own_site or is_link)):
            abort(403, "Requests from another origin are refused.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        is_figure = request.endpoint == "review.show_figure"
        response.headers["Content-Security-Policy"] = FIGURE_POLICY if is_figure else PAGE_POLICY
        response.headers.setdefault("Cache-Control", "no-store")
        return response
