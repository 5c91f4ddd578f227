"""Calls the API over HTTP, as a program without the SDK would."""

import http.client
import json
import os
import socket
import ssl
from urllib.parse import urlparse

from harness import PATIENCE


def connect(muster):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(PATIENCE)
    # By way of its directory, as the path may be too long for an address.
    directory = os.open(muster.dir, os.O_PATH)
    connection.sock.connect(f"/proc/self/fd/{directory}/scheduler.sock")
    os.close(directory)
    return connection


def connect_tls(muster):
    context = ssl.create_default_context(cafile=muster.dir / "scheduler" / "ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return http.client.HTTPSConnection(urlparse(muster.cluster["scheduler"]["url"]).netloc, context=context)


def call(connection, method, body="{}", token=None):
    path = method if method.startswith("/") else f"/api/v1/{method}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)
    response = connection.getresponse()
    return response.status, json.load(response)


def job_request(**role):
    return {"spec": {"roles": [{"command": ["true"]} | role]}}
