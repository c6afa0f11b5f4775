"""The containers' health check."""

import signal
import subprocess

from harness import PATIENCE_SECONDS, ROOT, Server, wait_until


def check(server):
    variables = {"FUSELINE_METRICS": server.metrics_address, "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ROOT / "tools" / "healthcheck",
        env=variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def test_it_passes_only_while_the_server_is_ready(bin_dir):
    with Server(bin_dir, "--shutdown-grace=600") as server:
        assert check(server).returncode == 0
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.probe("/readyz")[0] == 503)
        unready = check(server)
        assert unready.returncode == 1
        assert unready.stdout.strip() == server.probe("/readyz")[1].strip()
    assert check(server).returncode == 1
