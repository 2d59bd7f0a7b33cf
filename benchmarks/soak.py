"""Memory over time, under predictions, fits, promotions, deletions and cancelled streams.

Any flag but --minutes goes to `betahat serve`, such as --processes, --store or --http-server.
"""

import argparse
import collections
import itertools
import json
import queue
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil

from betahat_client import Client
from betahat_wire.table import write_plain
from betahat_wire.v1 import prediction_pb2, training_pb2
from harness import betahat, machine, print_table

SAMPLES = 20
MOST_GROWTH = 0.03  # over the second half
RANDOM = np.random.default_rng(0)


def simulate(rows):
    x, z, noise = RANDOM.normal(size=(3, rows))
    return {"x": x, "z": z, "y": x - z + noise}


def activities(server, client, channel):
    """Each is one round of something, and the pause after it."""
    predict = prediction_pb2.PredictStreamRequest(request={"model": "soak"})
    write_plain(predict.request.rows, simulate(1))
    begun = training_pb2.FitRequest(spec={"model": "soak", "estimator": "ols", "formula": "y ~ x"}, total_rows=10**5)
    write_plain(begun.rows, simulate(1000))
    stored, body = collections.deque(), json.dumps({"rows": {"x": [0.5], "z": [0.1]}}).encode()

    def cancel(method, message, then):
        messages = queue.SimpleQueue()
        messages.put(message.SerializeToString())
        call = channel.stream_stream(method)(iter(messages.get, None))
        then(call)
        call.cancel()
        messages.put(None)

    def release():
        stored.append(client.fit("soak", "ols", simulate(2000), "y ~ x + z").ref)
        client.promote(stored[-1])
        if len(stored) > 20:
            client.delete_version(stored.popleft())

    def upload():
        client.evaluate("soak", client.upload("soak", simulate(5000)))
        client.delete_dataset("soak")

    return {
        "one-row calls": (lambda: client.predict("soak", simulate(1)), 0.002),
        "JSON calls": (lambda: server.post("/v1/models/soak/predict", body, {}), 0.02),
        "large calls": (lambda: client.predict("soak", simulate(50_000), interval="prediction"), 0.5),
        "cancelled streams": (lambda: cancel("/betahat.v1.PredictionService/PredictStream", predict, next), 0.002),
        "cancelled fits": (lambda: cancel("/betahat.v1.TrainingService/Fit", begun, lambda _: time.sleep(0.03)), 0.03),
        "fits and promotions": (release, 0.1),
        "uploads": (upload, 1),
        "scrapes": (lambda: server.post("/metrics", None, {}), 1),
    }


def measure(server):
    """Resident MiB of the serving processes and of the fit workers, and the former's open files."""
    top = psutil.Process(server.process.pid)
    everyone = [top, *top.children(recursive=True)]
    workers = [one for one in everyone if "betahat.jobs.worker" in one.cmdline()]
    serving = [one for one in everyone if one not in workers]
    resident = [sum(one.memory_info().rss for one in group) / 2**20 for group in (serving, workers)]
    return *resident, sum(one.num_fds() for one in serving)


def soak(server, minutes):
    done, rounds, sizes = threading.Event(), collections.Counter(), []

    def repeat(name, activity, pause):
        while not done.wait(pause):
            activity()
            rounds[name] += 1

    with Client(server.address) as client, grpc.insecure_channel(server.address) as channel:
        client.fit("soak", "ols", simulate(2000), "y ~ x + z", promote=True)
        planned, began = activities(server, client, channel), time.monotonic()

        def samples():
            for number in range(1, SAMPLES + 1):
                if done.wait(began + 60 * minutes * number / SAMPLES - time.monotonic()):
                    return
                serving, workers, files = measure(server)
                sizes.append(serving)
                figures = minutes * number / SAMPLES, serving, workers
                yield itertools.chain((f"{one:.1f}" for one in figures), map(str, (files, rounds.total())))

        with ThreadPoolExecutor(len(planned)) as pool:
            loops = [pool.submit(repeat, name, *plan) for name, plan in planned.items()]
            for loop in loops:
                loop.add_done_callback(lambda _: done.set())
            try:
                print_table(["minutes", "serving, MiB", "fit workers, MiB", "open files", "rounds"], samples())
            finally:
                done.set()
        for loop in loops:
            loop.result()
    print("\n" + ", ".join(f"{count:,} {name}" for name, count in rounds.items()))
    return np.median(sizes[-3:]) / np.median(sizes[SAMPLES // 2 - 2 : SAMPLES // 2 + 1]) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    options, flags = parser.parse_known_args()
    print(machine())
    with tempfile.TemporaryDirectory() as store, betahat(store, *flags) as server:
        growth = soak(server, options.minutes)
    print(f"The serving processes' memory changed by {growth:+.1%} over the second half.")
    sys.exit(int(growth > MOST_GROWTH))


if __name__ == "__main__":
    main()
