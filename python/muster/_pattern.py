"""The wildcards of one line of an ignore file, as in filetree/trees/pattern.cc: by bytes, as git matches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

# Each class has the first and last bytes of its ranges. Git's "space" lacks \v and \f.
CLASSES = {
    b"alnum": b"09AZaz",
    b"alpha": b"AZaz",
    b"blank": b"\t\t  ",
    b"cntrl": b"\x01\x1f\x7f\x7f",
    b"digit": b"09",
    b"graph": b"!~",
    b"lower": b"az",
    b"print": b" ~",
    b"punct": b"!/:@[`{~",
    b"space": b"\t\n\r\r  ",
    b"upper": b"AZ",
    b"xdigit": b"09AFaf",
}


class _MalformedError(Exception):
    pass


class _Reader:
    def __init__(self, text: bytes, ignore_case: bool) -> None:
        self._text = text
        self._at = 0
        self._ignore_case = ignore_case

    def is_done(self) -> bool:
        return self._at == len(self._text)

    def sees(self, *starts: bytes) -> bool:
        return self._text.startswith(starts, self._at)

    def skip(self, *choices: bytes) -> bool:
        """Passes over one of these single bytes, if it comes next."""
        found = self.sees(*choices)
        self._at += found
        return found

    def take_byte(self) -> bytes:
        """Takes one byte, with the backslash that may be before it."""
        self.skip(b"\\")
        if self.is_done():
            raise _MalformedError
        self._at += 1
        return self._text[self._at - 1 : self._at]

    def take_glob(self) -> tuple[list[list[bytes]], bool]:
        """Takes the text up to the next slash.

        Returns the runs between its stars, with a regular expression for each byte, and whether it is free
        of wildcards.
        """
        runs: list[list[bytes]] = [[]]
        is_plain = True
        while not self.is_done() and not self.sees(b"/", b"\\/"):
            is_plain &= not self.sees(b"*", b"?", b"[")
            if self.skip(b"*"):
                if runs[-1] or len(runs) == 1:
                    runs.append([])
            elif self.skip(b"?"):
                runs[-1].append(b".")
            elif self.skip(b"["):
                runs[-1].append(self._take_set())
            else:
                # Git does not fold the case of an escaped letter.
                folds = self._ignore_case and not self.sees(b"\\")
                runs[-1].append(re.escape(self.take_byte().lower() if folds else self.take_byte()))
        return runs, is_plain

    def _range(self, first: int, last: int) -> bytes:
        members = bytes(range(first, last + 1))
        return members.lower() if self._ignore_case else members

    def _take_set(self) -> bytes:
        negated = self.skip(b"!", b"^")
        members: set[int] = set()
        start, closing, range_start = self._at, -1, b""
        while self._at == start or not self.skip(b"]"):
            # The place of the next "]" is kept, as searching anew for each "[:" would take quadratic time.
            if closing < self._at and (closing := self._text.find(b"]", self._at)) < 0:
                raise _MalformedError
            if closing - self._at >= 3 and self.sees(b"[:") and self._text.startswith(b":", closing - 1):
                if not (ends := CLASSES.get(self._text[self._at + 2 : closing - 1])):
                    raise _MalformedError
                members.update(*map(self._range, ends[::2], ends[1::2]))
                self._at, range_start = closing + 1, b""
            elif range_start and closing - self._at >= 2 and self.skip(b"-"):
                members.update(self._range(range_start[0], self.take_byte()[0]))
                range_start = b""
            else:
                # Git folds the case of a range, but not that of a single letter in brackets.
                range_start = self.take_byte()
                members.update(range_start)
        return b"[%s%s]" % (b"^" if negated else b"", re.escape(bytes(sorted(members))))


def _compile(runs: list[list[bytes]]) -> re.Pattern[bytes]:
    first, *others = map(b"".join, runs)
    # A run between two stars takes its first place for good, since `re` never backtracks into a lookahead.
    # Trying every place for every run would take exponential time.
    middle = [b"(?=(?P<r%d>.*?%s))(?P=r%d)" % (at, run, at) for at, run in enumerate(others[:-1])]
    return re.compile(b"".join([first, *middle, b".*" + others[-1] if others else b""]), re.DOTALL)


@dataclass
class Pattern:
    # None is "**": any number of directories.
    parts: list[re.Pattern[bytes] | None]
    ends_in_plain_name: bool = False

    def matches(self, names: Sequence[bytes]) -> bool:
        """`names` are the parts of a path below the ignore file's directory, lowered to ignore case."""
        # Most patterns are one name at any depth, and need not look at the directories.
        if len(self.parts) == 2 and self.parts[0] is None and self.parts[1]:
            return bool(self.parts[1].fullmatch(names[-1]))
        # How many names the parts so far can stand for.
        reached = {0}
        for part in self.parts:
            if part is None:
                reached = set(range(min(reached), len(names) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(names) and part.fullmatch(names[at])}
            if not reached:
                return False
        return len(names) in reached

    def leads_through(self, names: Sequence[bytes]) -> bool:
        """Whether the pattern spells out a way through that directory, as a/b/c does through a and a/b."""
        for at, part in enumerate(self.parts[: len(names)]):
            if part is None:
                return at > 0
            if not part.fullmatch(names[at]):
                return False
        return len(names) < len(self.parts)


def parse(text: bytes, ignore_case: bool) -> Pattern | None:
    """`text` has no leading "!" and no trailing "/". A malformed text, which matches nothing, gives None."""
    pattern = Pattern([] if b"/" in text else [None])
    reader = _Reader(text.removeprefix(b"/"), ignore_case)
    while True:
        starts_with_stars = reader.sees(b"**")
        try:
            runs, pattern.ends_in_plain_name = reader.take_glob()
        except _MalformedError:
            return None
        if runs == [[]]:
            return None
        is_double_star = starts_with_stars and runs == [[], []]
        if is_double_star and pattern.parts[-1:] != [None]:
            pattern.parts.append(None)
        # Only before a plain slash may "**" stand for nothing, so a/** matches what is in a, but not a.
        if not is_double_star or not reader.sees(b"/"):
            pattern.parts.append(_compile(runs))
        if reader.is_done():
            return pattern
        reader.take_byte()
