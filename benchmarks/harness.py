"""Starts servers, loads them with h2load, and prints results."""

import contextlib
import os
import platform
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import psutil

ROOT = Path(__file__).parent.parent
BETAHAT = str(Path(sys.executable).with_name("betahat"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Running:
    address: str
    process: subprocess.Popen
    began: float

    def wait_for(self, method, request):
        """The seconds from launch to the first answer."""
        while self.process.poll() is None:
            with contextlib.suppress(grpc.RpcError):
                self.call(method, request)
                return time.perf_counter() - self.began
            time.sleep(0.02)
        sys.exit(f"{self.process.args} ended with status {self.process.returncode}")

    def call(self, method, request):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.address, options) as channel:
            return channel.unary_unary(method)(request, timeout=60)

    def resident_mib(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20


@contextlib.contextmanager
def running(command, port, **options):
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield Running(f"127.0.0.1:{port}", process, began)
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def betahat(store):
    """With its default settings."""
    port = free_port()
    with running([BETAHAT, "serve", "--store", store, "--port", str(port), "--http-port", "0"], port) as server:
        server.ready = server.wait_for("/grpc.health.v1.Health/Check", b"")
        yield server


@dataclass
class Load:
    per_second: float
    median_ms: float
    p99_ms: float


def h2load(server, method, request, reply, calls, in_flight=1, messages=1):
    """`reply` is the right answer. h2load cannot see a gRPC error, but a failed call brings no bytes."""
    if not shutil.which("h2load"):
        sys.exit("h2load is missing: install Debian's nghttp2-client, or Homebrew's nghttp2")
    with tempfile.TemporaryDirectory() as scratch:
        body, log = Path(scratch, "body"), Path(scratch, "log")
        body.write_bytes((struct.pack(">BI", 0, len(request)) + request) * messages)
        command = ["h2load", f"-n{calls}", f"-m{in_flight}", f"-d{body}", f"--log-file={log}"]
        command += ["-H", "content-type: application/grpc", "-H", "te: trailers", f"http://{server.address}{method}"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        milliseconds = np.loadtxt(log, usecols=2) / 1000
    received = int(re.search(r"\((\d+)\) data", output)[1])
    if received != calls * messages * (len(reply) + 5):
        sys.exit(f"{method} on {server.address} failed some calls:\n{output}")
    return Load(float(re.search(r"([\d.]+) req/s", output)[1]) * messages, *np.percentile(milliseconds, [50, 99]))


def machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}, Python {platform.python_version()}"


def print_table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
