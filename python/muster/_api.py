"""The scheduler's API, as JSON over HTTP."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import http.client
import json
import math
import os
import socket
import ssl
import time
import uuid
from collections.abc import Iterator
from typing import Any

from muster._endpoint import Endpoint
from muster._leader import Places
from muster.errors import InvalidJob, MusterError, NotFound

Json = dict[str, Any]

LONGEST_HOLD_S = 30
LONGEST_OUTAGE_S = 60
CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = LONGEST_HOLD_S + 90
# For an answer that is held until its caller's deadline.
LATENESS_S = 5
MAX_BODY_BYTES = 4 << 20
ERRORS = {"INVALID": InvalidJob, "NOT_FOUND": NotFound}


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def hold_ms(deadline: float) -> int:
    """How long the scheduler may hold a request."""
    return math.ceil(1000 * max(0, min(LONGEST_HOLD_S, deadline - time.monotonic())))


class _StrangerError(MusterError):
    """Another cluster answers at the address."""


class Api:
    """Each call has a connection of its own, so threads can share this."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._authority = ""
        self._was_reached = False
        self._proxies: set[str] = set()
        self._places = Places(endpoint, self._leads)

    def call(self, method: str, request: Json | None = None, until: float | None = None) -> Json:
        """After a first answer, calls ride out a restart of the scheduler: for a minute, or `until` then."""
        body = json.dumps(request or {}).encode()
        if len(body) > MAX_BODY_BYTES:
            raise InvalidJob(f"the request is over the limit of {MAX_BODY_BYTES >> 20} MiB", code="TOO_LARGE")
        pause = 0.02
        last_moment = math.inf if until is None else max(until, time.monotonic()) + LATENESS_S
        while True:
            try:
                timeout_s = min(ANSWER_TIMEOUT_S, last_moment - time.monotonic())
                return self._places.call(functools.partial(self._send, method, body, timeout_s))
            except MusterError as error:
                may_be_elsewhere = error.code == "UNAVAILABLE" or isinstance(error, _StrangerError)
                is_elsewhere = may_be_elsewhere and self._places.look_around()
                self._was_reached |= is_elsewhere
                until = deadline_in(LONGEST_OUTAGE_S) if until is None else until
                is_down = bool(self.endpoint.local_dir) and not os.path.isdir(self.endpoint.local_dir)
                is_down |= bool(self.endpoint.local_dir) and os.path.exists(f"{self.endpoint.local_dir}/down")
                if (
                    (error.code != "UNAVAILABLE" and not is_elsewhere)
                    or not self._was_reached
                    or is_down
                    or time.monotonic() >= until
                ):
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def change(self, method: str, request: Json) -> Json:
        """With a key, so that it has one effect however often it is sent."""
        return self.call(method, {"request_key": uuid.uuid4().hex, **request})

    def pages(self, method: str, key: str, request: Json) -> list[Json]:
        page = self.call(method, request)
        items: list[Json] = page[key]
        while page["next_page_token"]:
            page = self.call(method, {**request, "page_token": page["next_page_token"]})
            items += page[key]
        return items

    def _send(self, method: str, body: bytes, timeout_s: float, place: str) -> Json:
        headers = {"Content-Type": "application/json"}
        if self.endpoint.token:
            headers["Authorization"] = f"Bearer {self.endpoint.token}"
        with self._connection(place, timeout_s) as connection:
            # A refusal may come, and the connection close, before all is sent.
            with contextlib.suppress(BrokenPipeError):
                connection.request("POST", f"/api/v1/{method}", body, headers)
            response = connection.getresponse()
            answer: Json = json.loads(response.read())
        self._was_reached = True
        if response.status != 200:
            raise ERRORS.get(answer["code"], MusterError)(answer["message"], answer["hint"], answer["code"])
        self._places.note_answer(place, response.getheader("Muster-Schedulers", ""))
        return answer

    def _leads(self, place: str) -> bool:
        with self._connection(place, LATENESS_S) as connection:
            connection.request("GET", "/leader")
            return connection.getresponse().status == 200

    @contextlib.contextmanager
    def _connection(self, place: str, timeout_s: float) -> Iterator[http.client.HTTPConnection]:
        try:
            with contextlib.closing(self._connect(place)) as connection:
                connection.sock.settimeout(max(timeout_s, 1))
                yield connection
        except ssl.SSLCertVerificationError as error:
            raise self._stranger(error.verify_message) from None
        except PermissionError:
            raise MusterError(f"you may not use the cluster at {self.endpoint}", code="DENIED") from None
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise self._unreachable(error) from None

    def _connect(self, place: str) -> http.client.HTTPConnection:
        if not self.endpoint.socket:
            self._authority = self._authority or self._fetch_authority(place)
            if place not in self._proxies:
                with contextlib.suppress(ssl.SSLCertVerificationError):
                    return self._connect_tls(place, self._authority)
            connection = self._connect_by_name(place)
            self._proxies.add(place)
            return connection
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.sock.settimeout(ANSWER_TIMEOUT_S)
            directory, name = os.path.split(place)
            # A socket's path has at most 107 bytes.
            handle = os.open(directory, os.O_PATH) if len(os.fsencode(place)) > 100 else None
            try:
                connection.sock.connect(place if handle is None else f"/proc/self/fd/{handle}/{name}")
            finally:
                if handle is not None:
                    os.close(handle)
            on_failure.pop_all()
        return connection

    def _connect_tls(self, place: str, authority: str | None) -> http.client.HTTPConnection:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The authority signs no other server.
        context.check_hostname = False
        # This asks for the certificate from the cluster's authority, in place of the site's.
        context.set_alpn_protocols(["muster", "http/1.1"])
        if authority:
            context.load_verify_locations(cadata=authority)
        else:
            context.verify_mode = ssl.CERT_NONE
        connection = http.client.HTTPSConnection(place, timeout=CONNECT_TIMEOUT_S, context=context)
        connection.connect()
        return connection

    def _connect_by_name(self, place: str) -> http.client.HTTPConnection:
        """A proxy has a certificate for its name, from one of the system's authorities."""
        connection = http.client.HTTPSConnection(
            place, timeout=CONNECT_TIMEOUT_S, context=ssl.create_default_context()
        )
        connection.connect()
        return connection

    def _fetch_authority(self, place: str) -> str:
        """Nothing secret is sent until it matches the token."""
        with contextlib.closing(self._connect_tls(place, None)) as connection:
            connection.request("GET", "/ca.pem")
            text = connection.getresponse().read(1 << 16)
        with contextlib.suppress(ValueError):
            certificate = ssl.PEM_cert_to_DER_cert(text.decode())
            if hashlib.sha256(certificate).hexdigest().startswith(self.endpoint.authority):
                return ssl.DER_cert_to_PEM_cert(certificate)
        raise self._stranger("its authority is not the one that the token names")

    def _stranger(self, why: str) -> MusterError:
        hint = "check the address and this host's clock, or get a token from that scheduler"
        return _StrangerError(f"{self.endpoint} is not this cluster's scheduler: {why}", hint, "DENIED")

    def _unreachable(self, cause: Exception) -> MusterError:
        if self.endpoint.local_dir and not isinstance(cause, socket.timeout):
            hint = (
                "start one with muster.local_cluster(), or set MUSTER_ADDR and MUSTER_TOKEN to reach another"
            )
            return MusterError(f"no cluster is running in {self.endpoint}", hint, "UNAVAILABLE")
        hint = "check that muster-scheduler runs there"
        return MusterError(f"cannot reach {self.endpoint}: {cause}", hint, "UNAVAILABLE")
