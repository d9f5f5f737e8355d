"""Downloads the official files of the built-in datasets: resumable, checked, and never half there."""

import dataclasses
import fnmatch
import hashlib
import json
import logging
import os
import shutil
import urllib.parse
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import requests

from coat_jax.data import limits
from coat_jax.data.readers.files import shipped_table
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.storage import paths
from coat_jax.storage.files import exclusive, replacing, write_whole

logger = logging.getLogger(__name__)

_NATURAL_INSTRUCTIONS = "https://raw.githubusercontent.com/allenai/natural-instructions/master/tasks"
_STAGING = ".downloads"
_ATTEMPTS = 3
# To connect, and then for each piece. A dead host is given up in half a minute.
_TIMEOUT_SECONDS = 10, 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class Download:
    """See `tasks/evaluation/downloads.yaml`."""

    url: str
    into: str
    name: str = ""
    mirrored: str = ""
    sha256: str = ""
    unpack: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def file_name(self) -> str:
        return self.name or PurePosixPath(urllib.parse.urlsplit(self.url).path).name

    @property
    def staged_name(self) -> str:
        return self.mirrored.replace("/", "-") or self.file_name

    def from_mirror(self, mirror: str) -> "Download":
        return dataclasses.replace(
            self, url=f"{mirror.rstrip('/')}/{self.mirrored or self.file_name}", name=self.file_name
        )


def datasets() -> dict[str, list[Download]]:
    listed = shipped_table("evaluation/downloads.yaml")
    tasks = shipped_table("evaluation/natural_instructions.yaml")["sha256"]
    return {name: [Download(**entry) for entry in entries] for name, entries in listed.items()} | {
        "natural_instructions": [
            Download(url=f"{_NATURAL_INSTRUCTIONS}/{task}.json", into="natural_instructions/tasks", sha256=checksum)
            for task, checksum in tasks.items()
        ]
    }


def downloads_of(name: str) -> list[Download]:
    known = datasets()
    if name == "all":
        return [download for downloads in known.values() for download in downloads]
    if name not in known:
        raise CoatError(f"There is no dataset {name}.{did_you_mean(name, known)} Name all, or: {', '.join(known)}.")
    return known[name]


def _request_rest(url: str, partial: Path, on_progress: OnProgress) -> None:
    """Appends what `partial` lacks. The server starts anew if its file has changed since, or if it can't resume."""
    version = partial.with_suffix(".version")
    headers = {"Accept-Encoding": "identity"}
    if partial.exists() and version.exists():
        headers |= {"Range": f"bytes={partial.stat().st_size}-"}
        headers |= {"If-Range": tag} if (tag := version.read_text()) else {}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable and "Range" in headers:
            partial.unlink()
            return _request_rest(url, partial, on_progress)
        if not response.ok:
            raise CoatError(f"{url} answered {response.status_code} {response.reason}.")
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise CoatError(f"{url} gave a web page in place of the file. Download it in a browser.")
        with partial.open("ab" if response.status_code == requests.codes.partial_content else "wb") as file:
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            length = response.headers.get("Content-Length")
            total = file.tell() + int(length) if length else 0
            for chunk in response.iter_content(2**16):
                file.write(chunk)
                on_progress(file.tell(), total, "")
    version.unlink()


def _transfer(download: Download, partial: Path, verify: bool, on_progress: OnProgress) -> Path:
    for _ in range(_ATTEMPTS):
        try:
            _request_rest(download.url, partial, on_progress)
            break
        except requests.RequestException as error:
            cause = type(error).__name__
    else:
        raise CoatError(
            f"The download of {download.url} broke off ({cause}). Run the command again to go on from there."
        )
    with partial.open("rb") as file:
        if verify and download.sha256 not in ("", hashlib.file_digest(file, "sha256").hexdigest()):
            partial.unlink()
            mend = "Try again; if its makers have changed it, add --no-verify."
            raise CoatError(f"The SHA-256 of {download.url} is not the published {download.sha256}. {mend}")
    return partial.replace(partial.with_suffix(".whole"))


def _is_free(target: Path) -> bool:
    if target.exists():
        logger.warning("%s is already there, and is left as it is.", target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return not target.exists()


def _unpack(archive_path: Path, download: Download, folder: Path) -> list[Path]:
    """Only a member's last name is used, so none can land outside the folder."""
    try:
        with zipfile.ZipFile(archive_path) as archive:
            wanted = {
                folder / inner / name: member
                for member in archive.infolist()
                for pattern, inner in download.unpack.items()
                if fnmatch.fnmatchcase(member.filename, pattern)
                and not (name := PurePosixPath(member.filename.replace("\\", "/")).name).startswith(".")
            }
            if not wanted:
                raise CoatError(f"{download.url} holds nothing like {' or '.join(download.unpack)}.")
            size = sum(member.file_size for member in wanted.values())
            limits.check_unpacked(size, archive_path.stat().st_size, download.url)
            for target, member in wanted.items():
                if _is_free(target):
                    with archive.open(member) as packed, replacing(target) as file:
                        shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise CoatError(f"{download.url}, kept as {archive_path}, can't be unpacked: {error}.") from error
    archive_path.unlink()
    return list(wanted)


def fetch(
    download: Download,
    data_dir: str | os.PathLike[str] | None = None,
    *,
    verify: bool = True,
    wait: bool = False,
    on_progress: OnProgress = ignore_progress,
) -> list[Path]:
    """The download's files in the data folder, fetched unless they are there. No file is ever overwritten.

    With `wait`, another process may be fetching it too, and is waited for. Progress counts bytes.
    """
    root = paths.local_output(data_dir or paths.data_dir())
    folder, staging = root / download.into, root / _STAGING
    plain, receipt = folder / download.file_name, staging / f"{download.file_name}.json"

    def present() -> list[Path]:
        files = [root / name for name in json.loads(receipt.read_text())] if receipt.exists() else [plain]
        return files if (receipt.exists() or not download.unpack) and all(map(Path.exists, files)) else []

    if files := present():
        return files
    staging.mkdir(parents=True, exist_ok=True)
    partial = staging / f"{download.staged_name}.partial"
    with exclusive(partial.with_suffix(".lock"), f"downloading {download.file_name} into {root}", wait=wait):
        if files := present():
            return files
        whole = _transfer(download, partial, verify, on_progress)
        if not download.unpack:
            folder.mkdir(parents=True, exist_ok=True)
            return [Path(shutil.move(whole, plain))]
        files = _unpack(whole, download, folder)
        write_whole(receipt, json.dumps([str(file.relative_to(root)) for file in files]).encode())
        return files


def fetch_announced(download: Download, data_dir: str | os.PathLike[str] | None) -> None:
    """For a command that wasn't asked to download: says what it fetches, how large that is, and where it goes."""
    tenths_told: set[int] = set()

    def tell(done: int, total: int, _: str) -> None:
        if not tenths_told:
            size = f"{total / 1e6:,.1f} MB" if total else "of a size that its server doesn't give"
            folder = paths.data_dir(data_dir) / download.into
            logger.info("Downloading %s, %s, from %s into %s.", download.file_name, size, download.url, folder)
        elif total and 10 * done // total not in tenths_told:
            logger.info("%s: %d%%", download.file_name, 100 * done // total)
        tenths_told.add(10 * done // total if total else 0)

    fetch(download, data_dir, wait=True, on_progress=tell)
