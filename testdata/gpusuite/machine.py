"""The machine under test: its cards as nvidia-smi sees them, its compilers, and cudaguard."""

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
PATIENCE_SECONDS = 150  # for one command
BUDGET_SECONDS = 470  # for all of them

Json = dict[str, Any]


class Skip(Exception):
    """The machine lacks what the case needs."""


class Broken(Exception):
    """The case could not get as far as a comparison."""


@dataclass
class Card:
    uuid: str
    name: str
    total: int
    used: int


@dataclass
class Ended:
    code: int
    stdout: str
    stderr: str


def kill_group(process: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Machine:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.deadline = time.monotonic() + BUDGET_SECONDS
        self.simulated = options.simulator is not None
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CUDAGUARD_")}
        self.env["CUPY_CACHE_DIR"] = str(scratch / "cupy-cache")
        if self.simulated:
            self.env.update(
                LD_LIBRARY_PATH=str(options.simulator / "lib"),
                SIMGPU_STATE=str(scratch / "cards"),
                SIMGPU_MIB="24576,24576",
            )
        # By UUID, so that the clients' first device is nvidia-smi's first card.
        self.env["CUDA_VISIBLE_DEVICES"] = self.cards()[0].uuid

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def allow(self, mib: int) -> int:
        """The tolerance for what a real card does unseen. The simulator does nothing unseen."""
        return 0 if self.simulated else mib * MIB

    def cards(self) -> list[Card]:
        if self.simulated:
            cards = json.loads(self.output([str(self.options.simulator / "bin" / "simgpu-smi")]))
            return [Card(card["uuid"], "Simulated GPU", card["total"], card["used"]) for card in cards]
        if not shutil.which("nvidia-smi"):
            raise Broken("nvidia-smi is not on the PATH: run this on a machine with a card, or give --simulator")
        query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,memory.used", "--format=csv,noheader,nounits"]
        rows = [line.split(", ") for line in self.output(query).splitlines()]
        return [Card(uuid, name, int(total) * MIB, int(used) * MIB) for uuid, name, total, used in rows]

    @contextlib.contextmanager
    def started(self, command: list[str], env: Json, **streams: Any) -> Iterator["subprocess.Popen[str]"]:
        """Whatever the command starts is killed when the block ends, or when it has taken too long."""
        with subprocess.Popen(
            command, env={**self.env, **env}, cwd=self.scratch, text=True, start_new_session=True, **streams
        ) as process:
            watchdog = threading.Timer(min(PATIENCE_SECONDS, self.seconds_left()), kill_group, [process])
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                kill_group(process)

    def run(self, command: list[str], **env: str) -> Ended:
        pipe = subprocess.PIPE
        with self.started(command, env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
            stdout, stderr = process.communicate()
        return Ended(process.returncode, stdout, stderr)

    def output(self, command: list[str]) -> str:
        ended = self.run(command)
        if ended.code:
            raise Broken(f"{' '.join(command)} ended with status {ended.code}: {ended.stderr[-2000:]}")
        return ended.stdout

    @contextlib.contextmanager
    def holding(self, command: list[str], **env: str) -> Iterator[Json]:
        """Runs a client until it prints its figures, and lets it end after the block."""
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile("w+") as log:
            with self.started(command, env, stdin=pipe, stdout=pipe, stderr=log) as process:
                assert process.stdout
                line = next((line for line in process.stdout if line.startswith("{")), None)
                if line:
                    figures = json.loads(line)
                    if "skip" in figures:
                        raise Skip(figures["skip"])
                    yield figures
                process.communicate()
            if process.returncode or not line:
                log.seek(0)
                raise Broken(f"the client ended with status {process.returncode}: {log.read()[-2000:]}")

    def guarded(self, command: list[str], *flags: str) -> list[str]:
        """Each run gets a store of its own, so that `dump` cannot take an earlier one for it."""
        self.env["CUDAGUARD_STORE"] = tempfile.mkdtemp(prefix="store-", dir=self.scratch)
        return [str(self.options.cudaguard), "exec", *flags, "--", *command]

    def dump(self, *flags: str) -> Json:
        """The latest run."""
        return dict(json.loads(self.output([str(self.options.cudaguard), "dump", "--json", *flags])))

    def python(self, module: str) -> str:
        """The first of the interpreters that has the module."""
        probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
        for python in self.options.python:
            if self.run([python, "-c", probe]).code == 0:
                return str(python)
        raise Skip(f"{module} is not installed")

    def framework(self, module: str, way: str) -> list[str]:
        return [self.python(module), str(HERE / "clients" / "frameworks.py"), way]

    def program(self, name: str) -> str:
        path = shutil.which(name)
        if not path:
            raise Skip(f"{name} is not on the PATH")
        return path

    @functools.cached_property
    def compiler(self) -> list[str]:
        if self.simulated:
            return ["cc", f"-I{HERE.parent / 'simgpu' / 'include'}", f"-L{self.options.simulator / 'lib'}"]
        nvcc = self.program("nvcc")
        toolkit = Path(nvcc).resolve().parent.parent
        return [nvcc, "--cudart=none", f"-Xlinker=-rpath={toolkit / 'lib64'}:{toolkit / 'lib'}"]

    def compile(self, source: Path, static: bool = False, per_thread: bool = False) -> str:
        program = self.scratch / f"{source.stem}-{static:d}{per_thread:d}"
        if not program.exists():
            streams = ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"] if per_thread else []
            libraries = ["-lcudart_static" if static else "-lcudart", "-lcuda", "-lpthread", "-ldl", "-lrt"]
            self.output([*self.compiler, "-g", *streams, str(source), "-o", str(program), *libraries])
        return str(program)

    def native(self, way: str, **options: bool) -> list[str]:
        return [self.compile(HERE / "clients" / "native.c", **options), way]
