"""Get a publication's files, from the network or a local path, and verify them."""

import logging
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.file_download import http_get
from tqdm import tqdm

from composcope.declarations.datasets import Publication
from composcope.files.digests import data_digest, file_digest
from composcope.files.store import Store

_SIGNATURES = (b"PK\x03\x04", b"\x89HDF", b"PAR1")
_ELSEWHERE = "Set `url:` to a mirror, or `path:` to a local copy."

logger = logging.getLogger(__name__)


def local_files(source: Publication, path: Path) -> list[Path]:
    """The files that `path:` stands for: itself, or those of a folder."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ValueError(f"The path {path} does not exist.")
    patterns = source.local or [Path(source.url).name]
    for pattern in patterns:
        if found := sorted(path.glob(pattern)) or sorted(path.glob(f"*/{pattern}")):
            return found
    raise ValueError(f"The folder {path} holds no {' or '.join(patterns)}.")


def verified_digest(path: Path, source: Publication, origin: object) -> str:
    with path.open("rb") as file:
        start = file.read(512)
    if path.suffix != ".csv" and not start.startswith(_SIGNATURES):
        page = start.lstrip().startswith(b"<")
        raise ValueError(
            f"{origin} is {'a web page, ' if page else ''}not the {source.title} data."
        )
    digest = file_digest(path)
    if source.sha256 and digest != source.sha256.lower():
        raise ValueError(
            f"{origin} has the wrong checksum: {digest}, not {source.sha256}. If it is meant to "
            "differ from the published file, set `sha256:`."
        )
    return digest


def download(source: Publication, store: Store) -> dict[Path, str]:
    """Each file in the store, with its digest. An interrupted download resumes."""
    folder = store.root / "downloads" / data_digest(source.url)
    stems = {url: folder / data_digest(url)[:12] for url in source.urls}
    files = {url: _intact_copy(stem, source) for url, stem in stems.items()}
    if not all(files.values()):
        with store.writing(folder.name):
            folder.mkdir(parents=True, exist_ok=True)
            _announce(source, folder)
            for url in tqdm(stems, source.title, unit="file", disable=len(stems) == 1):
                files[url] = (
                    files[url]
                    or _intact_copy(stems[url], source)
                    or _fetch(url, stems[url], source)
                )
    return {path: path.suffix[1:] for path in files.values() if path}


def _intact_copy(stem: Path, source: Publication) -> Path | None:
    """A finished download has its digest as its suffix."""
    for path in stem.parent.glob(f"{stem.name}.{(source.sha256 or '?' * 64).lower()}"):
        if file_digest(path) == path.suffix[1:]:
            return path
        logger.warning("The download %s is damaged; getting it again", path)
        path.unlink()
    return None


def _announce(source: Publication, folder: Path) -> None:
    size = _advertised_size(source)
    logger.info("Downloading %s: %.2f GB. Licence: %s", source.title, size / 1e9, source.licence)
    needed = size - sum(path.stat().st_size for path in folder.iterdir())
    if needed > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"{source.title} needs {needed / 1e9:.1f} GB more, but {folder} has {free / 1e9:.1f} "
            "GB free. Make room, or set `store:` to another folder."
        )


def _advertised_size(source: Publication) -> int:
    """From the server, since a mirror's copy may be packed differently; else the published size."""
    try:
        reply = get_session().head(source.urls[0], follow_redirects=True, timeout=20)
        return int(reply.raise_for_status().headers["content-length"]) * len(source.urls)
    except (httpx2.HTTPError, OSError, KeyError, ValueError):
        return source.size


def _fetch(url: str, stem: Path, source: Publication) -> Path:
    partial = stem.with_suffix(".partial")
    # A hub token goes to the hub alone, never to a mirror.
    token = get_token() if urlsplit(url)[:2] == ("https", "huggingface.co") else None
    headers = {"authorization": f"Bearer {token}"} if token else None
    try:
        with partial.open("ab") as file:
            # `hf_hub_download` starts afresh in each process; the client under it can resume.
            http_get(url, file, resume_size=file.tell(), headers=headers)
    except HfHubHTTPError as error:
        # 416: there is nothing past what an earlier run fetched.
        if (status := error.response.status_code) != 416:
            raise ValueError(f"{url} answered with HTTP {status}. {_ELSEWHERE}") from error
    except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
        raise ValueError(
            f"Cannot download {url} ({error}). Run again to resume. {_ELSEWHERE}"
        ) from error
    try:
        return partial.replace(stem.with_suffix(f".{verified_digest(partial, source, url)}"))
    finally:
        partial.unlink(missing_ok=True)
