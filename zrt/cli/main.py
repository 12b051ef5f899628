"""The `zrt` command: its subcommands, and how every failure becomes one message."""

from __future__ import annotations

import importlib
import signal
import sys

import click

from zrt.formats.escaping import printable
from zrt.framework.errors import OpError

_MODULES = {name: name for name in ("run", "inspect", "serve", "status")}
_MODULES |= {"stack": "status", "dashboard": "status"}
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


class _Commands(click.Group):
    """Each is imported when it is wanted, so that `zrt status` loads no graph code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"zrt.cli.{_MODULES[cmd_name]}")
        return getattr(module, cmd_name)  # type: ignore[no-any-return]


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if not asked:
        return
    import importlib.metadata

    from zrt.transport.shm import memory

    try:
        version = importlib.metadata.version("zrt-runtime")
    except importlib.metadata.PackageNotFoundError:
        version = "(a checkout that is not installed)"
    allocator = _WITH_ALLOCATOR if memory.has_allocator() else _WITHOUT_ALLOCATOR
    click.echo(f"zrt {version}\nallocator extension: {allocator}")
    context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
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


def main() -> None:
    # Unwinding removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(_exit_status())


def _exit_status() -> int:
    try:
        return cli.main(prog_name="zrt", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        if error.message.startswith("Got unexpected extra") and "--feed" in sys.argv:
            click.echo("Quote a pattern, as in --feed 'photos/*.jpg'.", err=True)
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
