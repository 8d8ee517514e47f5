"""The errors that every kind of store gives in the same words."""

from xpca._errors import Message, Option
from xpca._sources.urls import redacted


def already_exists(path: str) -> FileExistsError:
    return FileExistsError(
        Message(f"{redacted(path)} already exists. Pass ", Option("force"), " to replace it.")
    )


def in_use(folder: str) -> BlockingIOError:
    return BlockingIOError(
        f"Another job is using {redacted(folder)}. Wait for it to end, or choose another folder."
    )
