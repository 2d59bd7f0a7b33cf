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
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import psutil

ROOT = Path(__file__).parent.parent
BETAHAT = str(Path(sys.executable).with_name("betahat"))
GRPC = {"content-type": "application/grpc", "te": "trailers"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Running:
    address: str
    process: subprocess.Popen
    began: float
    http: str = ""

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

    def post(self, path, body, headers):
        request = urllib.request.Request(self.http + path, body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.read()

    def resident_mib(self):
        """Of the serving process, which under Envoy is a child."""
        process = psutil.Process(self.process.pid)
        return (process.children()[0] if "envoy" in self.process.args else process).memory_info().rss / 2**20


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
def betahat(store, *flags):
    """Under Envoy, its gRPC calls go to the HTTP port."""
    port, http_port = free_port(), free_port()
    command = [BETAHAT, "serve", "--store", store, "--port", str(port), "--http-port", str(http_port), *flags]
    with running(command, http_port if "envoy" in flags else port) as server:
        server.http = f"http://127.0.0.1:{http_port}"
        server.ready = server.wait_for("/grpc.health.v1.Health/Check", b"")
        yield server


@dataclass
class Load:
    per_second: float
    median_ms: float
    p99_ms: float


def h2load(server, method, request, reply, calls, in_flight=1, messages=1):
    """`reply` is the right answer. h2load cannot see a gRPC error, but a failed call brings no bytes."""
    url, size = f"http://{server.address}{method}", messages * (len(reply) + 5)
    load = _load(url, _framed(request) * messages, GRPC, size, calls, f"-m{in_flight}")
    load.per_second *= messages
    return load


def h2flood(server, method, request, reply, calls, connections):
    """Makes all the calls at once, and returns how many were answered."""
    url = f"http://{server.address}{method}"
    _, received = _h2load(url, _framed(request), GRPC, calls, f"-c{connections}", f"-m{calls // connections}")
    return received // (len(reply) + 5)


def h1load(server, path, body, headers, reply, calls, in_flight=1):
    """As `h2load`, over HTTP/1.1, with a connection for each call in flight."""
    return _load(server.http + path, body, headers, len(reply), calls, "--h1", f"-c{in_flight}")


def _framed(message):
    return struct.pack(">BI", 0, len(message)) + message


def _load(url, content, headers, reply_size, calls, *flags):
    load, received = _h2load(url, content, headers, calls, *flags)
    if received != calls * reply_size:
        sys.exit(f"{url} answered {received // reply_size:,} of {calls:,} calls")
    return load


def _h2load(url, content, headers, calls, *flags):
    """The load, and the bytes of all the replies."""
    if not shutil.which("h2load"):
        sys.exit("h2load is missing: install Debian's nghttp2-client, or Homebrew's nghttp2")
    with tempfile.TemporaryDirectory() as scratch:
        body, log = Path(scratch, "body"), Path(scratch, "log")
        body.write_bytes(content)
        command = ["h2load", f"-n{calls}", *flags, f"-d{body}", f"--log-file={log}", url]
        command += [f"--header={name}: {value}" for name, value in headers.items()]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        milliseconds = np.loadtxt(log, usecols=2) / 1000
    load = Load(float(re.search(r"([\d.]+) req/s", output)[1]), *np.percentile(milliseconds, [50, 99]))
    return load, int(re.search(r"\((\d+)\) data", output)[1])


def machine():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}, Python {platform.python_version()}"


def print_table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
