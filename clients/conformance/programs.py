"""The programs that `make test-clients` has built, and how to talk to a runner."""

import json
import os
import struct
import subprocess
import sys

from support import ROOT, environment

CLIENTS = ROOT / "clients"
OTHERS = ["typescript", "go", "java", "cpp"]
LANGUAGES = ["python", *OTHERS]


def command(language, program):
    """`program` is `conformance` or an example."""
    match language:
        case "python":
            return [sys.executable, CLIENTS / "conformance/runner.py"]
        case "typescript":
            folder = "test" if program == "conformance" else "examples"
            return ["node", CLIENTS / f"typescript/dist/{folder}/{program}.js"]
        case "java":
            target = CLIENTS / "java/target"
            path = [target / "classes", target / "test-classes", (target / "classpath").read_text()]
            main = "conformance.Runner" if program == "conformance" else f"examples.{program.title()}"
            return ["java", "-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join(map(str, path)), f"betahat.{main}"]
    return [CLIENTS / language / "build" / program]


class Program:
    """A process that answers a line with lines."""

    def __init__(self, words, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(words, encoding="utf-8", env=environment(**variables), **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def write(self, line):
        print(line, file=self._process.stdin, flush=True)

    def read(self):
        line = self._process.stdout.readline()
        assert line, "the program has ended"
        return line.rstrip("\n")


class Runner(Program):
    def __init__(self, language, **variables):
        super().__init__(command(language, "conformance"), **variables)

    def __call__(self, call, **fields):
        # Go's maps have no order, so every client gets its columns in that of their names.
        self.write(json.dumps({"call": call, **fields}, sort_keys=True))
        return _with_numbers(json.loads(self.read()))


class Number(float):
    """Equal to another only with the same bits. All NaNs count as one, since JavaScript does not keep them apart."""

    def __eq__(self, other):
        return self.hex() == other.hex() if isinstance(other, Number) else NotImplemented


def _with_numbers(node):
    """A runner writes a number as the decimal text of its 64 bits, alone in a list."""
    match node:
        case [str(bits)] if bits.isdecimal():
            return Number(struct.unpack("d", struct.pack("Q", int(bits)))[0])
        case list():
            return list(map(_with_numbers, node))
        case dict():
            return {name: _with_numbers(value) for name, value in node.items()}
    return node


def error_of(outcome):
    return outcome.get("code"), outcome.get("reason")
