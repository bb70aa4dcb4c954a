import json
import os
import threading
from pathlib import Path

import pytest
import yaml

from unitrain.cloud import environment

HOSTS = {"MA_NUM_HOSTS": 2, "VC_TASK_INDEX": 1, "VC_WORKER_HOSTS": "localhost,second"}
PER_CARD = {"RANK_TABLE_FILE": "table.json", "RANK_ID": 3, "RANK_SIZE": 4, "ASCEND_DEVICE_ID": 1}


@pytest.fixture
def placed(cli, monkeypatch):
    monkeypatch.setattr(environment, "DRIVERS", {"ascend": Path("davinci_manager")})

    def run(variables, *words, code=0):
        for name, value in {"MA_JOB_DIR": "/job", "MA_NUM_GPUS": 2, **variables}.items():
            monkeypatch.setenv(name, str(value))
        result = cli(*words, "--batch_size=8", "--cfg", "job", code=code)
        if code:
            return result.err
        got = yaml.safe_load(result.out)
        keys = "device", "devices", "nodes", "node_rank", "master"
        return (*(got[key] for key in keys), got["data"]["batch_size"])

    return run


def test_one_process_a_host_launches_the_cards(placed):
    Path("davinci_manager").touch()
    got = placed({**HOSTS, "RANK_TABLE_FILE": "never-written.json"})
    assert got == ("ascend", 2, 2, 1, "127.0.0.1:8118", 32)
    assert "RANK_TABLE_FILE" not in os.environ


def test_what_the_user_says_wins(placed):
    Path("davinci_manager").touch()
    assert placed({"VC_TASK_INDEX": 7}, "device=cpu", "devices=1") == ("cpu", 1, 1, 0, None, 8)


def test_one_process_a_card_waits_for_the_rank_table_and_launches_nothing(placed):
    cards = [{"device_id": str(n), "device_ip": f"card-{n}"} for n in (4, 5)]
    hosts = [{"pod_name": f"worker-{n}", "server_id": n, "devices": cards} for n in "ba"]
    table = {"status": "completed", "group_list": [{"instance_list": hosts}]}
    file = Path("table.json").absolute()
    file.write_text('{"status": "initializing"}')
    threading.Timer(1, file.write_text, [json.dumps(table)]).start()
    assert placed(HOSTS | PER_CARD) == ("cpu", 1, 1, 0, None, 32)
    written = json.loads(Path(os.environ["RANK_TABLE_FILE"]).read_text())
    assert [
        (server["server_id"], card["device_id"], card["rank_id"])
        for server in written["server_list"]
        for card in server["device"]
    ] == [("b", "4", "0"), ("b", "5", "1"), ("a", "4", "2"), ("a", "5", "3")]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (PER_CARD, "table.json is not ready"),
        ({"MA_NUM_GPUS": "eight"}, "MA_NUM_GPUS is 'eight'"),
        ({"MA_NUM_HOSTS": 2}, "VC_TASK_INDEX is 'unset'"),
        (HOSTS | {"VC_WORKER_HOSTS": ""}, "names none"),
    ],
)
def test_an_environment_that_makes_no_sense_is_refused(placed, monkeypatch, variables, message):
    monkeypatch.setattr(environment, "SECONDS_FOR_HOSTS", 0)
    Path("table.json").write_text('{"status": "comp')
    assert message in placed(variables, code=2)
