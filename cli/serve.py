"""`tpuline serve`."""

import os
import socket
import sys
from typing import Annotated

import typer

from tpuline.cli.options import AsJson, Stack
from tpuline.job.errors import BadInput


def serve(
    name: Annotated[
        str, typer.Argument(help="The name of the job that trained the model, or its job file.", show_default=False)
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="Listen on this port; 0 picks a free one.")] = 8501,
    host: Annotated[str, typer.Option(help="Listen on this address. The server has no authentication.")] = "127.0.0.1",
    version: Annotated[int | None, typer.Option(help="Always serve this version, whichever is promoted.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Start even if no version has been promoted yet.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """Serve a model over HTTP, with TensorFlow Serving's REST API.

    The server uses the current version, and switches when another version is promoted.
    """
    from urllib.parse import quote

    from tpuline.cli.output import out, print_json
    from tpuline.client.console import err
    from tpuline.client.models.loading import job_name
    from tpuline.client.site import Site
    from tpuline.serving.server.app import Server, load_model
    from tpuline.serving.server.following import Follower

    name = job_name(name)
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # There is no log here for its notices to go to.
    with _bound(host, port) as listener:
        follower = Follower(Site(stack).bucket, name, version, load_model, err.print)
        with err.working(f"Loading {name}"):
            follower.start(wait)
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1/models/{quote(name, safe='')}"

        def ready() -> None:
            if as_json:
                print_json({"name": name, "url": url, "version": follower.loaded and follower.loaded.version.version})
            else:
                out.print(f"Serving {name} at {url}:predict. Ctrl-C stops it.")
            sys.stdout.flush()

        Server(follower).run(listener, ready)


def _bound(host: str, port: int) -> socket.socket:
    """Not listening yet: a port that answers tells Cloud Run, and people's scripts, that the model is loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise BadInput(f"Cannot listen at {host}, port {port}: {cause}. Give another --port or --host.") from None
    return listener
