"""The `zrt` command: its subcommands, and how every failure becomes one message."""

from __future__ import annotations

import importlib.metadata
import signal
import sys

import click

from zrt.cli.inspect import inspect
from zrt.cli.run import run
from zrt.cli.serve import serve
from zrt.cli.status import dashboard, stack, status
from zrt.formats.escaping import printable
from zrt.framework.errors import OpError
from zrt.transport.shm import memory

_WITH_ALLOCATOR = "yes (large results are born in shared memory, and move with no copy)"
_WITHOUT_ALLOCATOR = (
    "no (a large result is copied once when it leaves its worker; "
    "reinstall with a C compiler to avoid that)"
)
# The advice that errors give to Python programs, and what it is on the command line.
_WAYS_OUT = {
    "Set allow_soft_placement=True": "Pass --soft-placement",
    "Pass tags=": "Pass --tag for each of ",
}


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if not asked:
        return
    try:
        version = importlib.metadata.version("zrt-runtime")
    except importlib.metadata.PackageNotFoundError:
        version = "(a checkout that is not installed)"
    allocator = _WITH_ALLOCATOR if memory.has_allocator() else _WITHOUT_ALLOCATOR
    click.echo(f"zrt {version}\nallocator extension: {allocator}")
    context.exit()


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and whether the allocator extension is built.",
)
def cli() -> None:
    """Run dataflow graphs on worker processes."""


cli.add_command(run)
cli.add_command(inspect)
cli.add_command(serve)
cli.add_command(status)
cli.add_command(stack)
cli.add_command(dashboard)


def main() -> None:
    # Unwinding removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(_exit_status())


def _exit_status() -> int:
    try:
        return cli.main(prog_name="zrt", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", 128 + signal.SIGINT)
    except OpError as error:
        message = error.message
        for in_python, here in _WAYS_OUT.items():
            message = message.replace(in_python, here)
        return _fail(f"{error.code.name}: {message}")
    except MemoryError:
        return _fail("out of memory")
    except OSError as error:  # such as a full disk under standard output
        return _fail(str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(f"INTERNAL: {error!r}. To see where, set PYTHONDEVMODE=1.")


def _fail(message: str, code: int = 1) -> int:
    click.echo(f"zrt: {printable(message)}", err=True)
    return code
