"""`xpca devices`: what the work can run on."""

from collections.abc import Iterator

import click


@click.command("devices")
def command() -> None:
    """Show the CPU's threads and BLAS, any GPUs, and what to install to use one."""
    for label, text in (*_host(), *_cards()):
        click.echo(f"{label:<8}{text}")


def _host() -> Iterator[tuple[str, str]]:
    from xpca._backend import CPU
    from xpca._backend.budget import format_size
    from xpca._backend.cpu.threads import blas_libraries

    yield "cpu", f"{_threads(CPU.threads)}, {format_size(CPU.free_bytes())} free"
    libraries = blas_libraries().info()
    for library in libraries:
        facts = (library["internal_api"], library["version"], library.get("architecture"))
        yield "BLAS", f"{' '.join(filter(None, facts))}, {_threads(library['num_threads'])}"
    if not libraries:
        yield "BLAS", "one that manages its own threads, such as Accelerate"


def _cards() -> Iterator[tuple[str, str]]:
    from xpca._backend.cuda import discovery as cuda
    from xpca._cli.errors import as_line

    try:
        yield from cuda.versions().items()
        count = cuda.card_count()
    except cuda.NoGpuError as missing:
        yield "cuda", as_line(missing)
        return
    for index in range(count):
        try:
            yield f"cuda:{index}", _describe(index)
        except cuda.NoGpuError as unusable:
            yield f"cuda:{index}", as_line(unusable)


def _describe(index: int) -> str:
    from xpca._backend.budget import format_size
    from xpca._backend.cuda.discovery import card_summary

    card = card_summary(index)
    major, minor = card.capability
    memory = f"{format_size(card.free_bytes)} free of {format_size(card.total_bytes)}"
    return f"{card.model}, compute capability {major}.{minor}, {memory}"


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"
