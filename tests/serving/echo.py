"""The smallest program on the shared server, for the tests to run as a process."""

import os
from pathlib import Path

import msgspec

from certs import tls
from rabbet.program.settings import load_settings
from rabbet.serving.https import Service, serve
from rabbet.serving.json_app import caller_name, json_response, new_app, read_json
from rabbet.serving.settings import ServerSettings


def start(client):
    if missing := os.environ.get("ECHO_READS"):
        Path(missing).read_text()
    tls.STALL_SECONDS = float(os.environ.get("ECHO_STALL_SECONDS", tls.STALL_SECONDS))
    app = new_app("echo", largest_body=1000)

    @app.post("/echo")
    def echo():
        return json_response({"body": read_json(msgspec.json.decode), "caller": caller_name(), "pid": os.getpid()})

    return Service(app, stop=Path("stopped").touch)


if __name__ == "__main__":
    serve(load_settings(ServerSettings, "echo"), "echo", start, client_ca_file=Path("clients.crt"))
