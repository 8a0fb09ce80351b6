"""A server's throughput and latency, from callers on the same machine.

python -m benchmarks.load EXPORT texts.csv --callers 1 8 64
"""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Thread

import numpy as np
import pandas as pd


def call(port, texts):
    """One caller, who asks about a text at a time. A wrong answer's seconds are NaN."""
    connection, seconds = HTTPConnection("127.0.0.1", port, timeout=60), []
    for text in texts:
        start, body = time.perf_counter(), json.dumps({"text": text}).encode()
        connection.request("POST", "/predict", body, {"content-type": "application/json"})
        response = connection.getresponse()
        right = json.load(response).get("text") == text and response.status == 200
        seconds.append(time.perf_counter() - start if right else np.nan)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("texts")
    parser.add_argument("--callers", type=int, nargs="+", default=[32])
    options = parser.parse_args()
    texts = pd.read_csv(options.texts)["text"].tolist()
    command = [sys.executable, "-m", "srlood", "serve", options.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith("serving"))
            port = int(re.search(r":(\d+) ", ready)[1])
            Thread(target=server.stderr.read, daemon=True).start()  # a full pipe would block it
            call(port, texts[:1])
            for callers in options.callers:
                start = time.perf_counter()
                with ThreadPoolExecutor(callers) as pool:
                    jobs = [pool.submit(call, port, texts[n::callers]) for n in range(callers)]
                rate = len(texts) / (time.perf_counter() - start)
                seconds = np.concatenate([job.result() for job in jobs])
                median, p99 = 1000 * np.nanpercentile(seconds, [50, 99])
                print(
                    f"{callers} callers: {rate:.0f} requests a second, median {median:.1f} ms, "
                    f"p99 {p99:.1f} ms, {np.isnan(seconds).sum()} of {len(texts)} failed"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
