"""Push and pull beside DVC, on SeaweedFS on loopback. Name its program in WEED if it is not on the path."""

import contextlib
import os
import re
import shutil
import socket
import socketserver
import threading

from tests.bench.data import edited, shaped
from tests.bench.harness import report, scratch, seconds
from tests.bench.tools import DVC
from tests.servers import aws_settings, seaweed


class Meter(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and counts requests and the bytes that go either way."""

    daemon_threads = True

    def __init__(self, port):
        self.port, self.traffic = port, []
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        def relay(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 20):
                    self.traffic.append((len(data), bool(re.match(rb"(GET|PUT|POST|HEAD|DELETE) /", data))))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=relay, args=(server, client), daemon=True).start()
            relay(client, server)

    def measure(self, line):
        self.traffic.clear()
        seconds(f"AWS_ENDPOINT_URL={aws_settings(self.server_address[1])['AWS_ENDPOINT_URL']} {line}")
        return sum(size for size, _ in self.traffic), sum(is_request for _, is_request in self.traffic)


def remotes(options):
    """One round is metered, and the others are timed, with no meter in the way."""
    if not shutil.which(os.environ.get("WEED", "weed")):
        print("skipped: SeaweedFS is not installed")
        return
    versions, moved, times = (shaped(options), edited(options)), {}, {}
    tools = {
        "cas": ("cas remote add origin {}", "cas add d.jsonl", "cas push"),
        "dvc": (f"{DVC} && dvc remote add -d origin {{}}", "dvc add -q d.jsonl", "dvc push -q"),
    }
    with seaweed("bench") as settings:
        os.environ.update(settings)
        meter = Meter(int(settings["AWS_ENDPOINT_URL"].rpartition(":")[2]))
        for turn in range(options.runs + 1):
            for name, (setup, add, push) in tools.items():
                with scratch():
                    seconds(setup.format(url := f"s3://bench/{name}{turn}"))
                    for step, path in zip(("first", "edited"), versions, strict=True):
                        seconds(f"cp {path} d.jsonl && {add} && sync")
                        if not turn:
                            moved[name, step] = meter.measure(push)
                            continue
                        times.setdefault((name, f"{step} push"), []).append(seconds(push))
                        if name == "cas":
                            fetch = "cas -C clone pull" if step == "edited" else f"cas clone {url} clone"
                        else:
                            fetch = "rm -rf d.jsonl .dvc/cache && dvc pull -q"
                        times.setdefault((name, f"{step} pull"), []).append(seconds(fetch))
    report("requests of the first push", moved["cas", "first"][1], at_most=199)
    report("bytes of the first push / file", 100 * moved["cas", "first"][0] / versions[0].stat().st_size, "%")
    report(
        "bytes of the edited push / file", 100 * moved["cas", "edited"][0] / versions[1].stat().st_size, "%", at_most=5
    )
    report(
        "bytes of the edited push, DVC / cas", moved["dvc", "edited"][0] / moved["cas", "edited"][0], "x", at_least=20
    )
    for step in ("first push", "edited push", "first pull", "edited pull"):
        ours, theirs = (min(times[name, step]) for name in tools)
        report(f"{step} ({ours:.2f} s), DVC / cas", theirs / ours, "x", at_least=2 if step == "edited push" else None)
