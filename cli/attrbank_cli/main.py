"""The entry point: commands, logging, and failures as messages."""

import atexit
import errno
import gc
import io
import logging
import signal
import sys
import threading
from typing import Any

import click

import attrbank
from attrbank.core.messages import FULL_DISK_ADVICE, AttrbankError, install_advice, log
from attrbank.execution.progress import is_follower, under_torchrun
from attrbank_cli import bank, cache, labels, servers, stages, use
from attrbank_cli.options import example, refuse_repeats

INTERRUPTED = 130
MODULES_OF_EXTRA = {
    "train": ("torch", "torchvision", "timm"),
    "predict": ("onnxruntime", "av"),
    "detect": ("transformers",),
    "parquet": ("pyarrow",),
    "cluster": ("dask", "distributed"),
    "onnx": ("onnx", "onnxscript"),
}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if "tqdm" in sys.modules:
            sys.modules["tqdm"].tqdm.write(text, file=sys.stderr)  # above any bar
        else:
            click.echo(text, err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
        handler, level = _Messages(), log.level
        log.addHandler(handler)
        log.setLevel(logging.ERROR if is_follower() else logging.INFO)
        if threading.current_thread() is threading.main_thread():
            # Job schedulers send SIGTERM, which would otherwise leave temporary files behind.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
        try:
            return super().invoke(ctx)
        except AttrbankError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(_missing_module_message(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise click.ClickException(_system_message(error)) from error
        except UnicodeEncodeError as error:
            raise click.ClickException(f"{error.object[:200]!a} is not UTF-8. Rename that file or folder.") from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Lower run.memory_mb, the batch size or --workers.") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept: the same command goes on from there.", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


def _missing_module_message(error: ModuleNotFoundError) -> str:
    module = (error.name or "A module").partition(".")[0]
    extra = next((name for name, modules in MODULES_OF_EXTRA.items() if module in modules), None)
    return f"{module} is needed and not installed. {install_advice(extra)}."


def _system_message(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = FULL_DISK_ADVICE
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        advice = "Check its permissions, or write elsewhere with --cache or --out."
    else:
        advice = "Check the path."
    is_of_source = error.errno == errno.ENOENT  # a copy names its source first, but mostly fails at its target
    file = error.filename if is_of_source else error.filename2 or error.filename
    return f"{error.strerror or error}{f': {file}' if file else ''}. {advice}"


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]}, epilog=example("run --dataset demo")
)
@click.version_option(attrbank.__version__)
@click.pass_context
def main(ctx: click.Context) -> None:
    """Label-balanced attribute recognition: train once, bank the features, refit on any CPU."""
    if under_torchrun() and ctx.invoked_subcommand != "stage1":
        raise click.ClickException("Only stage1 runs under torchrun. Stage 2 uses several GPUs with --workers N.")
    atexit.register(gc.freeze)  # the last garbage collections take 3% of a refit, and free what the exit frees anyway


COMMANDS = (*stages.COMMANDS, *labels.COMMANDS, *use.COMMANDS, *servers.COMMANDS, *cache.COMMANDS)
for command in (*COMMANDS, bank.data, bank.bank):
    refuse_repeats(command)
    main.add_command(command)
