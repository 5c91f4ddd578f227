"""Damages files, as failing disks and hasty administrators do."""

KINDS = ["delete", "truncate", "zero", "flip"]


def damage(path, kind, random):
    """Changes the file, which must not be empty."""
    content = bytearray(path.read_bytes())
    at = random.randrange(len(content))
    if kind == "delete":
        return path.unlink()
    if kind == "truncate":
        del content[at:]
    elif kind == "zero":
        start, end = random.choice([(0, len(content)), (at, len(content)), (at, min(at + 512, len(content)))])
        content[start:end] = bytes(end - start)
    else:
        content[at] ^= 1 << random.randrange(8)
    return path.write_bytes(content)
