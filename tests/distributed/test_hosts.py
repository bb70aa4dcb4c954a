"""Two hosts, as network namespaces that a virtual cable joins."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.distributed.test_launch import CRAWL, RECIPE
from tests.network import UNSHARE, can_isolate
from tests.toys import losses, records, saved_steps
from unitrain.cli import main

HOLD = ["sh", "-c", "echo ready; exec cat"]


class Host:
    """A namespace, which lasts as long as the process that holds it."""

    def __init__(self, command):
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"ready\n"

    def __call__(self, command):
        enter = ["--user", "--net", "--preserve-credentials", f"--target={self.holder.pid}"]
        return ["nsenter", *enter, *command]

    def ip(self, words):
        subprocess.run(self(["ip", *words.split()]), check=True)


@pytest.fixture
def hosts():
    if not (can_isolate() and shutil.which("ip")):
        pytest.skip("Needs iproute2, and leave to make network namespaces")
    first = Host([*UNSHARE, *HOLD])
    second = Host(first(["unshare", "--net", *HOLD]))
    first.ip(f"link add cable type veth peer name cable netns {second.holder.pid}")
    for number, host in enumerate((first, second), 1):
        host.ip(f"address add 192.0.2.{number}/24 dev cable")
        host.ip("link set cable up")
        host.ip("link set lo up")
    yield first, second
    for host in (first, second):
        host.holder.communicate()


def on_both(launch, hosts, *words, **environment):
    words += ("nodes=2", "master=192.0.2.1:8118")
    return [
        launch(*words, f"node_rank={n}", f"out=disk{n}", host=h, **environment)
        for n, h in enumerate(hosts)
    ]


@pytest.mark.slow
def test_a_host_drops_out_and_a_restart_resumes(backend_name, launch, hosts, tmp_path):
    words = [*RECIPE, f"backend={backend_name}", "checkpoint.every=2"]
    running = on_both(launch, hosts, *words, CRAWL, UNITRAIN_HOST_TIMEOUT="6")
    running[0].wait_for("step 3/20")
    hosts[1].ip("link set cable down")
    for number, each in enumerate(running):
        assert f"Host {1 - number} has not answered for 6 s" in each.finish(1, seconds=60)
    run = tmp_path / "disk0"
    saved = saved_steps(run)[-1]

    hosts[1].ip("link set cable up")
    outputs = [each.finish() for each in on_both(launch, hosts, *words)]
    assert f"Resuming after step {saved} " in outputs[0]
    assert not (tmp_path / "disk1").exists()
    assert [line["step"] for line in records(run, "loss")] == list(range(1, 21))
    assert main([*words, f"out={tmp_path / 'alone'}"]) == 0
    np.testing.assert_allclose(losses(run)[:5], losses(tmp_path / "alone")[:5], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
def test_an_error_on_one_host_is_shown_on_both(backend_name, launch, hosts):
    fault = "callbacks.fault._target_=tests.distributed.faults.RaiseOnRank1"
    running = on_both(launch, hosts, *RECIPE, f"backend={backend_name}", fault)
    for each in running:
        assert "RuntimeError: the card caught fire" in each.finish(1)


def test_hosts_that_disagree_say_so_before_they_start(launch, hosts):
    words = ["nodes=2", "master=192.0.2.1:8118"]
    first = launch(*words, "devices=2", host=hosts[0])
    second = launch(*words, "node_rank=1", host=hosts[1])
    assert "Host 1 has devices=1, but host 0 has 2." in first.finish(2)
    assert "Host 1 has devices=1, but host 0 has 2." in second.finish(2)
