"""Get a publication's files, from the network or a local path, and verify them."""

import logging
import os
import re
import shutil
import time
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import HfApi, get_session, get_token
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from composcope.io.disk import data_digest, write_json
from composcope.io.formats import read_json
from composcope.io.store import Store
from composcope.registry.datasets import Publication
from composcope.util.progress import progress

_SIGNATURES = (b"PK\x03\x04", b"\x89HDF", b"PAR1", b"\x1f\x8b")
_ANY_DIGEST = "?" * 64
_ELSEWHERE = "Set `url:` to a mirror, or `path:` to a local copy."
_HUB_FOLDER = re.compile(r"(.+)/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+?)/?")
_PASSING = (408, 429, 500, 502, 503, 504)
# With waits of 1, 2, 4, … 60 seconds, a server may be down for five minutes, which is the window
# of the Hugging Face hub's rate limit.
_MOST_FAILURES = 11
_LONGEST_WAIT = 3600
_MOST_IF_UNREACHABLE = 3

logger = logging.getLogger(__name__)


def local_files(source: Publication, path: Path) -> list[Path]:
    """Return the files that `path:` stands for: itself, or those of a folder."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ValueError(f"The path {path} does not exist.")
    patterns = list(dict.fromkeys([*source.local, Path(source.url).name]))
    for pattern in patterns:
        files = sorted(path.glob(pattern)) or sorted(path.glob(f"*/{pattern}"))
        if files:
            return files
    raise ValueError(f"The folder {path} holds no {' or '.join(patterns)}.")


def verified_digest(path: Path, source: Publication, origin: object, store: Store) -> str:
    """Return the file's verified digest. A folder has none: its reader checks the content."""
    if path.is_dir():
        return ""
    with path.open("rb") as file:
        start = file.read(512)
    if path.suffix not in (".csv", ".tar") and not start.startswith(_SIGNATURES):
        page = start.lstrip().startswith(b"<")
        raise ValueError(
            f"{origin} is {'a web page, ' if page else ''}not the {source.title} data."
        )
    digest = store.digests.of(path)
    if source.file_sha256 not in (None, digest):
        raise ValueError(
            f"{origin} has the wrong checksum: {digest}, not {source.sha256}. If it is meant to "
            "differ from the published file, set `sha256:`."
        )
    return digest


def folder_of(source: Publication, store: Store) -> Path:
    """Return the folder in the store that a publication is downloaded to."""
    return store.root / "downloads" / data_digest(source.url)


def download(source: Publication, store: Store) -> dict[Path, str]:
    """Return each file in the store, with its digest. An interrupted download resumes."""
    folder = folder_of(source, store)
    source = _with_listed_members(source, store, folder)
    stems = {url: folder / data_digest(url)[:12] for url in source.urls}
    files = {url: _intact_copy(stem, source, store) for url, stem in stems.items()}
    if not all(files.values()):
        with store.writing(folder.name):
            folder.mkdir(parents=True, exist_ok=True)
            _announce(source, folder)
            for url in progress(stems, source.title, unit="file", disable=len(stems) == 1):
                files[url] = (
                    files[url]
                    or _intact_copy(stems[url], source, store)
                    or _fetch(url, stems[url], source, store)
                )
    return {path: path.suffix[1:] for path in files.values() if path}


def _with_listed_members(source: Publication, store: Store, folder: Path) -> Publication:
    """A folder on the Hugging Face hub is listed, once. A plain mirror must use the usual names."""
    hub = _HUB_FOLDER.fullmatch(source.url)
    if not (source.members and hub):
        return source
    listing = store.root / "listings" / f"{folder.name}.json"
    if not listing.exists():
        if all(_is_downloaded(url, folder) for url in source.urls):
            return source
        write_json(listing, {"members": _list_members(source, hub)})
    return replace(source, members=tuple(read_json(listing)["members"]))


def _is_downloaded(url: str, folder: Path) -> bool:
    return any(folder.glob(f"{data_digest(url)[:12]}.{_ANY_DIGEST}"))


def _list_members(source: Publication, hub: re.Match[str]) -> list[str]:
    """Ask the hub for the names of the folder's files that have the usual suffix."""
    endpoint, repository, revision, folder = hub.groups()
    try:
        api = HfApi(endpoint, token=_token(source.url) or False)
        retrying = _patiently()
        paths = retrying(api.list_repo_files, repository, revision=revision, repo_type="dataset")
    except (httpx2.HTTPError, OSError) as error:
        raise ValueError(
            f"Cannot list the files of {source.url} ({error}). {_ELSEWHERE}"
        ) from error
    suffix = Path(source.members[0]).suffix
    names = [
        path.removeprefix(f"{folder}/")
        for path in paths
        if path.startswith(f"{folder}/") and path.endswith(suffix)
    ]
    if not names:
        raise ValueError(f"{source.url} holds no {suffix} files. {_ELSEWHERE}")
    return sorted(names)


def _intact_copy(stem: Path, source: Publication, store: Store) -> Path | None:
    """A finished download has its digest as its suffix."""
    for path in stem.parent.glob(f"{stem.name}.{source.file_sha256 or _ANY_DIGEST}"):
        if store.digests.of(path) == path.suffix[1:]:
            return path
        logger.warning("The download %s is damaged; getting it again", path)
        path.unlink()
    return None


def _announce(source: Publication, folder: Path) -> None:
    size = _advertised_size(source)
    logger.info("Downloading %s: %.2f GB. Licence: %s", source.title, size / 1e9, source.licence)
    needed = size - sum(path.stat().st_size for path in folder.iterdir())
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise ValueError(
            f"{source.title} needs {needed / 1e9:.1f} GB more, but {folder} has {free / 1e9:.1f} "
            "GB free. Make room, or set `store:` to another folder."
        )


def _advertised_size(source: Publication) -> int:
    """Return the size that the server states, or else the published size.

    A mirror's copy may be packed differently.
    """
    try:
        reply = get_session().head(source.urls[0], follow_redirects=True, timeout=20)
        return int(reply.raise_for_status().headers["content-length"]) * len(source.urls)
    except (httpx2.HTTPError, OSError, KeyError, ValueError):
        return source.size


def _token(url: str) -> str | None:
    """A hub token goes to the hub alone, never to a mirror."""
    return get_token() if urlsplit(url)[:2] == ("https", "huggingface.co") else None


def _patiently(partial: Path | None = None) -> Retrying:
    """Retry with back-off. An attempt that makes the `partial` file grow starts the count anew."""
    size = 0
    last_gain = 0

    def give_up(state: RetryCallState) -> bool:
        nonlocal size, last_gain
        if partial and partial.stat().st_size > size:
            size = partial.stat().st_size
            last_gain = state.attempt_number - 1
        error = _error_of(state)
        never_reached = not size and isinstance(error, httpx2.ConnectError)
        most_failures = _MOST_IF_UNREACHABLE if never_reached else _MOST_FAILURES
        too_long = _seconds_asked_for(error) > _LONGEST_WAIT
        return too_long or state.attempt_number - last_gain >= most_failures

    def wait(state: RetryCallState) -> float:
        asked = _seconds_asked_for(_error_of(state))
        return max(asked, wait_exponential(max=60)(state))

    def may_pass(error: BaseException) -> bool:
        status = getattr(getattr(error, "response", None), "status_code", None)
        return isinstance(error, httpx2.TransportError) or status in _PASSING

    return Retrying(
        retry=retry_if_exception(may_pass),
        stop=give_up,
        wait=wait,
        before_sleep=lambda state: logger.warning(
            "The server failed; trying again in %.0f s", state.upcoming_sleep
        ),
        reraise=True,
    )


def _error_of(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _seconds_asked_for(error: BaseException | None) -> float:
    """Return how long the server's answer asks us to wait, or 0."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    limit = parse_ratelimit_headers(headers)
    until_reset = limit.reset_in_seconds if limit and not limit.remaining else 0
    retry_after = headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return float(max(int(retry_after), until_reset))
    date = parsedate_tz(retry_after)
    return float(max(mktime_tz(date) - time.time() if date else 0, until_reset))


def _fetch(url: str, stem: Path, source: Publication, store: Store) -> Path:
    partial = stem.with_suffix(".partial")
    try:
        _patiently(partial)(_continue, url, partial)
    except httpx2.HTTPStatusError as error:
        minutes = _seconds_asked_for(error) / 60
        asked = f", and asks to wait {minutes:,.0f} minutes" if minutes >= 1 else ""
        raise ValueError(
            f"{url} answered with HTTP {error.response.status_code}{asked}. {_ELSEWHERE}"
        ) from error
    except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
        raise ValueError(
            f"Cannot download {url} ({error}). Run again to resume. {_ELSEWHERE}"
        ) from error
    try:
        digest = verified_digest(partial, source, url, store)
        path = partial.replace(stem.with_suffix(f".{digest}"))
    finally:
        partial.unlink(missing_ok=True)
    store.digests.remember(path, digest)
    return path


def _continue(url: str, partial: Path) -> None:
    with partial.open("ab") as file:
        headers = {"accept-encoding": "identity"}
        start = file.tell()
        if start:
            headers["range"] = f"bytes={start}-"
        token = _token(url)
        if token:
            headers["authorization"] = f"Bearer {token}"
        with get_session().stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=60
        ) as reply:
            # 416: there is nothing past what an earlier run fetched.
            if start and reply.status_code == 416:
                return
            # A server that ignores the range sends the whole file.
            if reply.raise_for_status().status_code != 206:
                start = file.truncate(0)
            total = start + int(reply.headers.get("content-length", 0))
            with progress(
                None,
                os.path.basename(url),
                total=total,
                unit="B",
                unit_scale=True,
                initial=start,
                delay=5,
                leave=False,
            ) as bar:
                for block in reply.iter_bytes():
                    bar.update(file.write(block))
