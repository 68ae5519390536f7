"""`engine-ext serve`"""

import logging
import signal
import socket
import sys
from typing import Any

import click
import waitress

from engine_ext.cli.engines import app_option, import_engine, log_to_terminal, trust_option
from engine_ext.cli.options import database_option, json_option, print_result
from engine_ext.core.errors import InvalidInput
from engine_ext.engine import Engine
from engine_ext.web.access import MAX_BYTES
from engine_ext.web.app import MAX_LOG_BYTES, build_app, setup_path

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# After each SQL statement a step waits this long for a thread that is computing a page.
# Python's default is ten times as much.
_SWITCH_SECONDS = 0.0005


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any."
)
@click.option("--threads", type=click.IntRange(1, 256), default=8, show_default=True)
@click.option("--url-prefix", default="", help="The path under which a reverse proxy offers it.")
@click.option(
    "--trusted-proxy",
    metavar="ADDRESS",
    help="The reverse proxy whose X-Forwarded-For, -Proto and -Host headers are believed.",
)
@click.option(
    "--max-log-mb",
    type=click.IntRange(1),
    default=MAX_LOG_BYTES >> 20,
    show_default=True,
    help="The largest event log that can be uploaded.",
)
@click.option("--no-worker", is_flag=True, help="Leave timers and jobs to other nodes.")
@click.option("--setup-link", is_flag=True, help="Print one even if there is an administrator.")
@app_option
@trust_option
@database_option
@json_option
def command(
    host: str,
    port: int,
    threads: int,
    url_prefix: str,
    trusted_proxy: str | None,
    max_log_mb: int,
    no_worker: bool,
    setup_link: bool,
    app: str | None,
    trust_scripts: bool,
    database: str,
    as_json: bool,
) -> None:
    """Serve the admin pages and the REST API, and run timers and jobs, until SIGTERM or Ctrl-C."""
    log_to_terminal()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each request in line
    with (
        _listen(host, port) as listener,
        import_engine(app) if app else Engine(database, trust_scripts=trust_scripts) as engine,
    ):
        site = build_app(engine, max_log_bytes=max_log_mb << 20)
        server = waitress.create_server(
            site,
            sockets=[listener],
            threads=threads,
            ident="engine-ext",
            asyncore_use_poll=True,
            url_prefix=url_prefix,
            max_request_body_size=max(MAX_BYTES, max_log_mb << 20) + 2**20,
            **_proxy_settings(trusted_proxy),
        )
        sys.setswitchinterval(_SWITCH_SECONDS)
        # On SystemExit waitress lets the requests in hand finish, and so does the worker.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        if not no_worker:
            engine.start_worker()
        url = _origin(listener) + server.adj.url_prefix
        _announce(url, setup_path(site, always=setup_link), as_json)
        server.run()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from error


def _proxy_settings(address: str | None) -> dict[str, Any]:
    headers = {"x-forwarded-for", "x-forwarded-proto", "x-forwarded-host"}
    return {"trusted_proxy": address, "trusted_proxy_headers": headers} if address else {}


def _origin(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = _ANY_ADDRESS.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(url: str, setup: str | None, as_json: bool) -> None:
    sentence = f"Serving at {url}/ until Ctrl-C."
    if setup:
        sentence += f"\nMake the administrator here; the link works once:\n  {url}{setup}"
    print_result({"url": f"{url}/", "setup_url": setup and url + setup}, sentence, as_json)
