"""The entry point. An experiment is imported only once it is chosen, so ``tuq --help`` answers at once."""

import argparse
import ast
import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import tuq.experiments

COMMANDS = ("fit", "predict", "decompose", "redraw")
_EXAMPLES = """examples:
  tuq dependency table.csv --target price --out results
  tuq fit table.csv --target price --out model.tuq
  tuq predict model.tuq new.csv --out answers.csv
  tuq decompose members.npz --out uncertainty.csv
  tuq COMMAND --help"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(arguments: Sequence[str] | None = None, settings: Any = None) -> int:
    """Run a command and return its exit status. An experiment starts from ``settings``, which its flags override."""
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser(arguments[0] if arguments else "", settings).parse_args(arguments)
    log, handler = logging.getLogger("tuq"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)  # A note, not a place in code.
            options.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):  # A device is out of memory.
            raise
        print(f"tuq: error: {_one_line(error)}", file=sys.stderr, flush=True)
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            os._exit(1)  # An ordinary exit would wait for the other hosts, which wait for this one.
        return 1
    except KeyboardInterrupt:
        print("\ntuq: stopped", file=sys.stderr, flush=True)
        os._exit(130)  # An ordinary exit would wait for the computation in flight.
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
    return 0


def _parser(chosen: str = "", settings: Any = None) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    question = "Is a model unsure because the data is noisy, or because there is too little?"
    parser = _Parser(prog="tuq", description=question, epilog=_EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"tuq {importlib.metadata.version('tuq')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"tuq.cli.{name}")
        about, examples = module.__doc__, f"examples:{module.EXAMPLES}"
        command = commands.add_parser(name, help=about, description=about, epilog=examples, formatter_class=layout)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    for name, docstring in _experiments().items():
        about, _, more = docstring.partition("\n\n")
        command = commands.add_parser(name, help=about, description=about, epilog=more, formatter_class=layout)
        if name == chosen:
            from tuq.cli import experiment

            module = importlib.import_module(f"tuq.experiments.{name}")
            defaults = settings or module.Settings()
            experiment.add_arguments(command, defaults)
            command.set_defaults(run=functools.partial(experiment.run, module.run, defaults))
    return parser


def _experiments() -> dict[str, str]:
    """The docstring of each module or folder in ``tuq.experiments``, read without running it."""
    names = [found.name for found in pkgutil.iter_modules(tuq.experiments.__path__) if found.name[0] != "_"]
    specs: Any = {name: importlib.util.find_spec(f"tuq.experiments.{name}") for name in names}
    return {name: ast.get_docstring(ast.parse(spec.loader.get_source(spec.name))) or "" for name, spec in specs.items()}


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).split()) or "out of memory"
