"""Asking Ceph's own `crushtool` where placement groups go. It needs no cluster."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from capacity_reporter.model.mapping import CrushQuery, Crushtool, CrushtoolError, Osds

_MOST_PROCESSES = 8
# So that one large pool keeps every core busy.
_GROUPS_A_PROCESS = 8192
# It needs well under a tenth of this time.
_START_SECONDS, _MAP_BYTES_A_SECOND, _COPIES_A_SECOND = 10, 20_000, 2000
_MAPPING = re.compile(rb"^CRUSH rule .* (\[.*\])$", re.MULTILINE)


@contextlib.contextmanager
def crushtool() -> Iterator[Crushtool | None]:
    """None if it is not on `PATH`."""
    if not (program := shutil.which("crushtool")):
        yield None
        return
    with contextlib.ExitStack() as stack:
        yield _Runner(program, stack)


class _Runner:
    def __init__(self, program: str, stack: contextlib.ExitStack) -> None:
        self._program, self._stack = program, stack
        self._directory: Path | None = None
        self._compiled: dict[str, Path] = {}
        # It would take those for its own arguments.
        self._environment = {k: v for k, v in os.environ.items() if k != "CEPH_ARGS"}

    def __call__(self, questions: Sequence[CrushQuery]) -> list[list[Osds]]:
        threads = ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1))
        try:
            jobs = [
                [
                    threads.submit(self._test, self._compile(q.crush_text), q, inputs)
                    for inputs in _pieces(q.inputs)
                ]
                for q in questions
            ]
            return [[osds for job in pieces for osds in job.result()] for pieces in jobs]
        except subprocess.TimeoutExpired as error:
            raise CrushtoolError(f"crushtool gave no answer in {error.timeout:.0f} s") from None
        except (OSError, msgspec.MsgspecError) as error:
            raise CrushtoolError(f"crushtool could not be run ({error!s:.200})") from None
        finally:
            threads.shutdown(cancel_futures=True)

    def _compile(self, text: str) -> Path:
        if text not in self._compiled:
            if not self._directory:
                made = tempfile.TemporaryDirectory(prefix="capacity-reporter-")
                self._directory = Path(self._stack.enter_context(made))
            source, path = self._directory / "text", self._directory / str(len(self._compiled))
            source.write_text(text)
            # An old cluster may still have the tunables that it calls unsafe.
            self._run(text, 0, "--compile", source, "--enable-unsafe-tunables", "--outfn", path)
            self._compiled[text] = path
        return self._compiled[text]

    def _test(self, path: Path, question: CrushQuery, inputs: range) -> list[Osds]:
        words: list[object] = ["--infn", path, "--test", "--show-mappings", "--rule", 0]
        words += ["--num-rep", question.size, "--min-x", inputs[0], "--max-x", inputs[-1]]
        if question.pool_id is not None:
            words += ["--pool-id", question.pool_id]
        for osd, reweight in question.reweights.items():
            words += ["--weight", osd, f"{reweight:.16f}"]
        found = _MAPPING.findall(
            self._run(question.crush_text, len(inputs) * question.size, *words)
        )
        if len(found) != len(inputs):
            raise CrushtoolError(f"crushtool placed {len(found)} of {len(inputs)} groups")
        return msgspec.json.decode(b"[" + b",".join(found) + b"]", type=list[Osds])

    def _run(self, text: str, copies: int, *words: object) -> bytes:
        """It is given time for a map as large as `text`, and for placing that many copies."""
        done = subprocess.run(
            [self._program, *map(str, words)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=self._environment,
            timeout=_START_SECONDS + len(text) // _MAP_BYTES_A_SECOND + copies // _COPIES_A_SECOND,
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CrushtoolError(f"crushtool failed ({said[:200] or done.returncode})")
        return done.stdout


def _pieces(inputs: range) -> Iterator[range]:
    return (inputs[at : at + _GROUPS_A_PROCESS] for at in range(0, len(inputs), _GROUPS_A_PROCESS))
