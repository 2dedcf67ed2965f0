"""`Experiment.run` against a mock API on 127.0.0.1, beside the same calls in a bare pool of threads.

    python benchmarks/api.py [CONCURRENCY ...]

The API scores the made-up pool. Its delays have a long tail, it limits the rate of calls, and it goes down for a while.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import random
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd

import cajax as cx

MEDIAN_DELAY, SPREAD = 0.3, 1.0  # seconds, and the standard deviation of their log
OUTAGE = 3.0, 5.0  # seconds after the first call
RATE = 2.5  # calls in any second, for each that is meant to be in flight


class RateLimitError(Exception):
    pass


def serve(scores, rate, pipe):
    billed, faults, lately, began = Counter(), Counter(), deque(maxlen=rate), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/bill":
                return self.reply({"paid twice": sum(times > 1 for times in billed.values())} | faults)
            began.append(now := time.monotonic())
            if OUTAGE[0] < now - began[0] < OUTAGE[1]:
                return faults.update(["dropped"])  # the connection closes with no reply
            if len(lately) == rate and now - lately[0] < 1:
                faults.update(["limited"])
                return self.reply(None, 429)
            lately.append(now)
            billed.update([self.path])
            time.sleep(MEDIAN_DELAY * random.Random(self.path).lognormvariate(0, SPREAD))
            arm, question = map(int, self.path[1:].split("/"))
            self.reply(scores[arm][question])

        def reply(self, content, status=200):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    pipe.send(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def api(scores, concurrency):
    """A function that gets a path from a fresh server."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(scores.tolist(), int(RATE * concurrency), theirs))
    process.start()

    def get(path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path)
            if (response := connection.getresponse()).status == 429:
                raise RateLimitError
            return json.load(response)

    try:
        port = ours.recv()
        yield get
    finally:
        process.terminate()


def row(concurrency):
    pool = cx.instances.made_up_pool()
    names, scores = pool.problem.names, pool.recorded.scores
    with api(scores, concurrency) as get, tempfile.TemporaryDirectory() as folder:
        with cx.Experiment(pool.problem, 1e4, Path(folder, "e.db"), seed=0) as experiment:
            began = time.perf_counter()
            status = experiment.run(
                lambda name, question: get(f"/{names.index(name)}/{question}"),
                concurrency=concurrency,
                retry_on=RateLimitError,
            )
            seconds, trials = time.perf_counter() - began, experiment.export()
        bill = get("/bill")

    def eagerly(name, question):
        while True:
            with contextlib.suppress(ConnectionError, RateLimitError):
                return get(f"/{names.index(name)}/{question}")
            time.sleep(0.05)

    with api(scores, concurrency) as get, ThreadPoolExecutor(concurrency) as threads:
        began = time.perf_counter()
        list(threads.map(eagerly, trials["name"], trials["question"]))
        bare = time.perf_counter() - began
    facts = {"concurrency": concurrency, "trials": len(trials), "right": status.answer == names[pool.answer]} | bill
    facts["share of the full cost"] = status.spent / status.full_cost
    return facts | {"run, s": seconds, "bare pool, s": bare, "ratio": seconds / bare}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[64, 16], metavar="CONCURRENCY")
    print(pd.DataFrame(map(row, parser.parse_args().sizes)).to_markdown(index=False, floatfmt=".2f"))
