"""URLs, through fsspec. Credentials come from each store's own settings, and are never shown."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# A scheme has two letters or more, unlike a Windows drive. fsspec chains schemes with "::".
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_CREDENTIALS = re.compile(
    r"""
    (?<=://) [^\s/:@]* : (?!\d+/) [^\s@]* @ ([^\s/@]*@)*  # user:password@, but not host:port/
    | (?<=s3://) [^\s/:@]* : [^\s@]* @                    # A bucket has no port
    | (?: (?<=http://) | (?<=https://) ) [^\s/@]+ @       # token@
    | \? [^\s'"/=]+ = [^\s'"]*                            # A signed query, but not a glob's "?"
    """,
    re.VERBOSE,
)


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def redacted(text: str) -> str:
    """`text` without the passwords, tokens and signatures of the URLs in it."""
    return re.sub(r"\w+://\S+", lambda url: _CREDENTIALS.sub("", url[0]), text)


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The store of `url`, and its path there."""
    with url_errors(url):
        from fsspec.core import url_to_fs

        # A cached listing would hide an object that has changed since.
        return url_to_fs(url, use_listings_cache=False)


@contextmanager
def url_errors(url: str) -> Iterator[None]:
    """Turn whatever a store's library raises into one line that names `url`."""
    name = redacted(url)
    try:
        yield
    except MemoryError:
        raise
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object or bucket", name) from None
    except Exception as error:
        cause = redacted(str(error)).strip().partition("\n")[0].rstrip(".")[:200]
        if isinstance(error, ImportError):
            raise ImportError(f"{name}: {cause}. URLs need xpca's 'remote' extra.") from None
        # Libraries quote parts of a URL in ways that can't be told from other text.
        if name != url or not cause:
            cause = type(error).__name__
        kind = type(error) if type(error) in (PermissionError, FileExistsError) else OSError
        raise kind(
            f"{name}: The request failed ({cause}). Check the address, the connection and the "
            "store's credentials."
        ) from None
