"""Finds the scheduler that leads, in a cluster that has several, as the `muster` command does."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from muster._endpoint import Endpoint, parse_addresses, xdg_dir
from muster.errors import MusterError

T = TypeVar("T")

# Most answers come sooner, and cost no search.
SEARCH_AFTER_S = 0.2
SEARCH_S = 1.5


def _in_thread(work: Callable[[], object]) -> None:
    """A host that has died keeps its caller waiting, which must not hold up the program's end."""
    threading.Thread(target=work, daemon=True).start()


class Places:
    """A place is the path of a socket, or HOST:PORT. `leads` tells whether its scheduler does."""

    def __init__(self, endpoint: Endpoint, leads: Callable[[str], bool]) -> None:
        self._endpoint = endpoint
        self._leads = leads
        self._remembered = ""
        # Its lines are the schedulers that the cluster was last known to have, and the last to answer.
        self._file: Path | None = None
        if endpoint.is_outside:
            self._file = xdg_dir("XDG_CACHE_HOME", ".cache") / "muster" / "schedulers" / endpoint.authority
            with contextlib.suppress(OSError, ValueError):
                self._remembered = self._file.read_text()
        self._learned, _, last = self._remembered.strip().partition("\n")
        self._current = last if last in self._all() else self._all()[0]

    def call(self, send: Callable[[str], T]) -> T:
        """Gives up as unavailable once another scheduler than the one that it has called is known to lead."""
        place = self._told() or self._current
        others = [each for each in self._all() if each != place]
        if not others and not self._endpoint.address_file:
            return send(place)
        outcomes: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        is_over = threading.Event()

        def send_there() -> None:
            try:
                outcomes.put(send(place))
            except Exception as error:
                outcomes.put(error)

        def give_up(_: str) -> None:
            outcomes.put(MusterError("another scheduler has taken over", code="UNAVAILABLE"))

        _in_thread(send_there)
        try:
            for turn in itertools.count():
                with contextlib.suppress(queue.Empty):
                    outcome = outcomes.get(timeout=SEARCH_AFTER_S)
                    break
                if self._told() not in ("", place):
                    give_up("")
                elif turn == 0 and not self._endpoint.address_file:
                    self._search(others, is_over, give_up, lambda _: None)
        finally:
            is_over.set()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def note_answer(self, place: str, schedulers: str) -> None:
        """`schedulers` is the answer's header Muster-Schedulers."""
        if self._file is None:
            return
        # The cluster may have gone on with one scheduler, at an address that was only learned.
        self._learned = schedulers or ("" if place in self._endpoint.addresses else place)
        text = f"{self._learned}\n{place}\n" if self._learned else ""
        if text == self._remembered:
            return
        self._remembered = text
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._file.parent, delete=False) as draft:
                draft.write(text)
            os.replace(draft.name, self._file)

    def look_around(self) -> bool:
        """After a failed call: looks for another scheduler for a moment, and tells whether any is there."""
        places = self._all()
        if len(places) < 2 or self._endpoint.address_file:
            self._current = places[0]
            return False
        leaders: queue.SimpleQueue[str] = queue.SimpleQueue()
        standbys: list[str] = []
        is_over = threading.Event()
        self._search(places, is_over, leaders.put, standbys.append)
        try:
            self._current = leaders.get(timeout=SEARCH_S)
        except queue.Empty:
            # A standby passes requests on, to a leader that this host may not reach.
            self._current = standbys[-1] if standbys else self._current
            return bool(standbys)
        finally:
            is_over.set()
        return True

    def _search(
        self,
        places: list[str],
        is_over: threading.Event,
        on_leader: Callable[[str], None],
        on_standby: Callable[[str], None],
    ) -> None:
        start = time.monotonic()

        def ask(place: str) -> None:
            while not is_over.is_set():
                with contextlib.suppress(MusterError):
                    (on_leader if self._leads(place) else on_standby)(place)
                is_over.wait(min(max((time.monotonic() - start) / 8, 0.1), 2))

        for place in places:
            _in_thread(functools.partial(ask, place))

    def _all(self) -> list[str]:
        endpoint = self._endpoint
        if endpoint.local_dir:
            names = (f"{endpoint.local_dir}/scheduler-{number}.sock" for number in itertools.count(1))
            return [endpoint.socket, *itertools.takewhile(os.path.exists, names)]
        learned: tuple[str, ...] = ()
        with contextlib.suppress(MusterError):
            learned = parse_addresses(self._learned)
        return [endpoint.socket] if endpoint.socket else list(dict.fromkeys(endpoint.addresses + learned))

    def _told(self) -> str:
        try:
            return parse_addresses(Path(self._endpoint.address_file).read_text().partition("\n")[0])[0]
        except OSError:
            return ""
