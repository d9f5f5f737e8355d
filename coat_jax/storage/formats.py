"""Stored JSON: its versions, the migrations between them, and files of lines that grow as work is done."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.storage.files import StrPath, as_path, write_whole

Json = dict[str, Any]


def json_object(content: bytes, source: object) -> Json:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CoatError(f"{source} is damaged: it isn't valid JSON ({error}).") from error
    if not isinstance(fields, dict):
        raise CoatError(f"{source} is damaged: it must hold a JSON object.")
    return fields


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of JSON object. The first of the `migrations` turns version 1 into 2, the second 2 into 3, and so on."""

    migrations: tuple[Callable[[Json], Json], ...] = ()
    version_field: str = "format_version"

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, content: Mapping[str, Any]) -> Json:
        return {self.version_field: self.version, **content}

    def migrated(self, content: Mapping[str, Any], source: object) -> Json:
        """Content of any version up to ours, as ours has it."""
        if self.version_field not in content:
            raise CoatError(f"{source} has no {self.version_field}, so coat_jax didn't write it.")
        found, content = str(content[self.version_field]), dict(content)
        if found not in map(str, range(1, self.version + 1)):
            raise CoatError(f"{source} has format {found}, and this coat_jax reads {self.version}. Upgrade coat_jax.")
        for migrate in self.migrations[int(found) - 1 :]:
            content = migrate(content)
        return content | {self.version_field: self.version}

    def read(self, path: StrPath) -> Json:
        return self.migrated(json_object(as_path(path).read_bytes(), path), path)

    def encoded(self, content: Mapping[str, Any]) -> bytes:
        # A path that isn't UTF-8 has lone surrogates, which this writes as JSON's escapes.
        return (json.dumps(self.stamped(content), indent=2, ensure_ascii=False) + "\n").encode(
            errors="backslashreplace"
        )

    def write(self, path: StrPath, content: Mapping[str, Any]) -> None:
        write_whole(path, self.encoded(content))


def changed_settings(
    stored: Mapping[str, Any], now: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """What each differing setting was, and is now. A setting that `stored` doesn't know had its default.

    >>> changed_settings({"k": 2}, {"k": 2, "seed": 1, "limit": None}, {"k": 3, "seed": 0, "limit": None})
    {'seed': (0, 1)}
    """
    then = {**defaults, **stored}
    return {name: (then.get(name), value) for name, value in now.items() if then.get(name) != value}


def json_line(row: Mapping[str, Any]) -> bytes:
    return (json.dumps(row, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


class Journal:
    """A last line that a kill cut short doesn't count. Call `mend` or `rewrite` before appending after a kill."""

    def __init__(self, path: StrPath) -> None:
        self.path = as_path(path)

    def _whole_lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))

    def rows(self) -> list[Json]:
        lines = enumerate(self._whole_lines(), 1)
        return [json_object(line, f"{self.path}, line {number}") for number, line in lines if line.strip()]

    def mend(self) -> int:
        """Removes a cut line from a local file, and counts the whole ones."""
        sizes = [len(line) for line in self._whole_lines()]
        if self.path.exists():
            os.truncate(self.path, sum(sizes))
        return len(sizes)

    def append(self, *rows: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(b"".join(map(json_line, rows)))

    def rewrite(self, rows: Iterable[Mapping[str, Any]]) -> None:
        write_whole(self.path, b"".join(map(json_line, rows)))
