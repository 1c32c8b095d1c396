"""Commands, webhooks and MQTT, against receivers that these tests start on loopback."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import edgecnn as api
from edgecnn.runtime.actions import delivery, receivers
from edgecnn.runtime.actions.dispatch import Actions, Dispatcher
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.devices import add_device
from tests.conftest import free_port
from tests.runtime.camera.test_camera import read_log
from tests.support import CORNERS, ROOT, absent, corner_picture, edgecnn, eventually, outside, save

GOOD, OTHER, MARKUP, _ = CORNERS
PASSWORD = "hunter2/#?"
ESCAPED_PASSWORD = "hunter2%2F%23%3F"


def event(number, label="defect", **fields):
    line = {"frame": number, "time": 1.0, "label": label, "score": 0.9, "unsure": False}
    return line | {"event": {"from": None, "to": label}, **fields}


def write_parts(labels):
    rng = np.random.default_rng(0)
    for number, label in enumerate(labels):
        save(Path("parts", f"{number}.png"), corner_picture(label, rng))
    return str(Path("parts").absolute())


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(delivery, "RETRY_SECONDS", (0.05, 0.2))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def webhook():
    """A server that keeps what it is sent. `statuses` are its next answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.is_open.wait()
            server.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses, server.is_open = [], [], threading.Event()
        server.is_open.set()
        server.url = f"http://me:{ESCAPED_PASSWORD}@127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.is_open.set()
        server.shutdown()


class Broker:
    """A real Mosquitto that wants a password."""

    def __init__(self, folder):
        self.program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.program = self.program or absent("mosquitto")
        self.port = free_port()
        self.url = f"mqtt://me:{ESCAPED_PASSWORD}@127.0.0.1:{self.port}/line/1"
        passwords, self.config = folder / "passwords", folder / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "me", PASSWORD], check=True)
        lines = f"listener {self.port} 127.0.0.1\npassword_file {passwords}\nuser root\n"
        self.config.write_text(lines)
        self.messages = []

    @contextmanager
    def running(self):
        """Run it with a subscriber, and kill it at the end."""
        with subprocess.Popen([self.program, "-c", self.config], stderr=subprocess.PIPE) as process:
            subscriber = Client(CallbackAPIVersion.VERSION2)
            try:
                next(line for line in process.stderr if b"running" in line)
                subscribed = threading.Event()
                subscriber.username_pw_set("me", PASSWORD)
                subscriber.on_subscribe = lambda *_: subscribed.set()
                subscriber.on_message = lambda _c, _d, m: self.messages.append(
                    json.loads(m.payload)
                )
                subscriber.connect("127.0.0.1", self.port)
                subscriber.subscribe("line/1", qos=1)
                subscriber.loop_start()
                assert subscribed.wait(30)
                yield
            finally:
                subscriber.disconnect()
                process.kill()


@pytest.fixture
def broker(tmp_path):
    return Broker(tmp_path)


def test_a_label_reaches_a_command_as_text_and_never_as_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECNN_MQTT", "mqtt://me:secret@broker")
    label = "$(touch injected); `touch injected` '\"\n猫"
    command = 'printf %s "$EDGECNN_LABEL$EDGECNN_MQTT" > label; cat > line; echo done'
    dispatcher = Dispatcher(Actions(exec=command), str(tmp_path))
    dispatcher.handle(event(7, label))
    [counts] = dispatcher.close(30)
    assert (counts.sent, list(dispatcher.take_notes())) == (1, ["done"])
    assert (Path("label").read_text(), read_log("line")[0]["frame"]) == (label, 7)
    assert not Path("injected").exists()


def test_a_command_that_fails_or_hangs_is_counted_and_the_next_still_runs(monkeypatch):
    monkeypatch.setattr(receivers, "COMMAND_SECONDS", 1)
    command = (
        "case $EDGECNN_FRAME in 0) echo oops; exit 3;; 1) sleep 99 & echo $! >pid; wait;; esac"
    )
    dispatcher = Dispatcher(Actions(exec=command), ".")
    for number in range(3):
        dispatcher.handle(event(number))
    [counts] = dispatcher.close(30)
    assert (counts.sent, counts.failed, counts.dropped) == (1, 2, 0)
    assert "status 3: oops" in next(dispatcher.take_notes())
    sleeper = int(Path("pid").read_text())
    eventually(
        lambda: not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == "zombie"
    )


def test_on_fires_when_a_class_appears_and_not_while_it_stays(webhook):
    def boxes(*labels):
        return {"objects": [{"label": label, "unsure": False} for label in labels]}

    dispatcher = Dispatcher(Actions(webhook=webhook.url, on=("defect", "unsure")), ".")
    scenes = ("good",), ("good", "defect"), ("defect",), (), ("defect",)
    for number, labels in enumerate(scenes):
        dispatcher.handle(event(number, **boxes(*labels)))
    dispatcher.handle(event(5, file="5.jpg"))
    dispatcher.close(30)
    sent = [(body["frame"], body["trigger"]) for *_, body in webhook.requests]
    assert sent == [(1, "defect"), (3, "unsure"), (4, "defect"), (5, "defect")]


def test_a_webhook_is_retried_when_busy_but_not_when_it_refuses_or_redirects(webhook):
    webhook.statuses += [503, 204, 400, 302]
    dispatcher = Dispatcher(Actions(webhook=webhook.url), ".")
    for number in range(4):
        dispatcher.handle(event(number))
    eventually(lambda: len(webhook.requests) == 5)
    [counts] = dispatcher.close(30)
    assert (counts.sent, counts.failed) == (2, 2)
    assert [body["frame"] for *_, body in webhook.requests] == [0, 0, 1, 2, 3]
    credentials = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    assert {request[:2] for request in webhook.requests} == {
        ("/secret-path", f"Basic {credentials}")
    }
    assert not re.search("hunter|secret", f"{counts} {list(dispatcher.take_notes())}")


def test_a_stuck_receiver_holds_up_nothing_and_gets_the_newest_events(webhook, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_WAITING", 10)
    monkeypatch.setattr(receivers, "NETWORK_SECONDS", 60)
    webhook.is_open.clear()
    dispatcher = Dispatcher(Actions(webhook=webhook.url), ".")
    for number in range(5000):
        dispatcher.handle(event(number))
    assert not webhook.requests
    webhook.is_open.set()
    [counts] = dispatcher.close(30)
    assert [body["frame"] for *_, body in webhook.requests][-10:] == list(range(4990, 5000))
    assert (counts.sent, counts.sent + counts.dropped) == (len(webhook.requests), 5000)
    assert counts.sent < 100


def test_events_for_a_dead_receiver_are_counted_as_dropped(closed_port):
    place = f"127.0.0.1:{closed_port}"
    dispatcher = Dispatcher(Actions(webhook=f"http://{place}", mqtt=f"mqtt://{place}"), ".")
    for number in range(3):
        dispatcher.handle(event(number))
    assert [(counts.sent, counts.dropped) for counts in dispatcher.close(30)] == [(0, 3), (0, 3)]
    assert ["cannot be reached" in note for note in dispatcher.take_notes()] == [True, True]


def test_mqtt_reconnects_to_a_broker_that_was_killed_and_loses_nothing(broker):
    dispatcher = Dispatcher(Actions(mqtt=broker.url), ".")
    [sender] = dispatcher._deliveries
    with broker.running():
        dispatcher.handle(event(0))
        eventually(lambda: broker.messages and sender.counts.sent)
    dispatcher.handle(event(1))
    assert "cannot be reached" in eventually(lambda: next(dispatcher.take_notes(), ""))
    with broker.running():  # the event may be sent before the subscriber is back
        dispatcher.handle(event(2))
        eventually(lambda: broker.messages[-1]["frame"] == 2 and sender.counts.sent == 3)
        [counts] = dispatcher.close(30)
    assert (counts.sent, counts.failed, counts.dropped) == (3, 0, 0)
    assert "works again" in list(dispatcher.take_notes())[-1]


def test_a_wrong_mqtt_password_is_named_as_the_cause(broker):
    with broker.running():
        dispatcher = Dispatcher(Actions(mqtt=broker.url.replace("hunter2", "wrong")), ".")
        dispatcher.handle(event(0))
        assert dispatcher.close(30)[0].dropped == 1
    assert "Not authorized" in next(dispatcher.take_notes())


@pytest.mark.parametrize(
    "options",
    [
        {"webhook": "me:secret@host/x"},
        {"webhook": "file:///secret"},
        {"webhook": "http://me:secret/x@host/"},
        {"webhook": "http://me:123/secret@host/"},
        {"mqtt": "http://me:secret@host"},
        {"mqtt": "mqtt://me:secret@host/line/#"},
        {"mqtt": "mqtt://me:secret@"},
    ],
)
def test_a_bad_url_is_refused_without_being_shown(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}") as caught:
        Actions(**options)
    assert "secret" not in str(caught.value)


def test_an_on_that_could_do_nothing_is_refused(exported):
    with pytest.raises(InputError, match=r"--on '100' is not one.*Did you mean '10'"):
        api.camera(exported.path, exec="true", on="100")
    with pytest.raises(InputError, match="--on chooses events for"):
        api.camera(exported.path, on="10")


@pytest.mark.parametrize("board", ["emulated", "oldest"])
def test_a_board_sends_the_chosen_events_everywhere(board, exported, emulated_pi, broker, webhook):
    python = str(outside("EDGECNN_OLDEST_PYTHON")) if board == "oldest" else "python3"
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    parts = write_parts([GOOD, MARKUP, OTHER, MARKUP, MARKUP])
    options = "--on", MARKUP, "--exec", 'echo "saw $EDGECNN_FILE"', "--frames", 4, "--json"
    env = os.environ | {"EDGECNN_MQTT": broker.url, "EDGECNN_WEBHOOK": webhook.url}
    with broker.running():
        done = edgecnn(
            "camera", exported.path, "--device", "pi", "--source", parts, *options, env=env
        )
        eventually(lambda: len(broker.messages) == 2)
    assert [counts["sent"] for counts in json.loads(done.stdout)["actions"]] == [2, 2, 2]
    assert [body for *_, body in webhook.requests] == broker.messages
    assert [message["file"] for message in broker.messages] == ["1.png", "3.png"]
    assert re.findall("saw (.*)", done.stderr) == ["1.png", "3.png"]
    assert "hunter2" not in done.stdout + done.stderr


def run_service(home, unit):
    """Run the unit's command with the unit's environment, as systemd would."""
    text = Path(unit).read_text()
    variables = dict(re.findall(r'(EDGECNN_\w+)=([^"\s]+)', re.sub("#.*", "", text)))
    command = [sys.executable, "-I", home / HOME / "current" / "edgecnn.pyz", "camera"]
    env = os.environ | variables | {"HOME": str(home)}
    return subprocess.run(command, env=env, cwd=home, check=True, capture_output=True, text=True)


def test_the_service_acts_and_logs_on_its_own_and_keeps_its_password(exported, fake_board, webhook):
    home = fake_board(tools={"systemctl": "true", "loginctl": "true"})
    options = {"source": write_parts([GOOD, MARKUP]), "webhook": webhook.url, "on": [MARKUP]}
    service = api.deploy(
        exported.path, device="pi", service=True, log="all.jsonl", **options
    ).service
    done = run_service(home, service.unit)
    assert [body["trigger"] for *_, body in webhook.requests] == [MARKUP]
    lines = read_log(home / HOME / "events.jsonl")
    assert [line["label"] for line in lines if "event" in line] == [GOOD, MARKUP]
    assert lines[-1]["note"].endswith("1 sent, 0 failed, 0 dropped.")
    assert len(read_log(home / "all.jsonl")) == 2
    files = (path for path in home.rglob("*") if path.is_file())
    [secret] = [path for path in files if b"hunter2" in path.read_bytes()]
    assert (secret.name, secret.stat().st_mode & 0o777) == ("service.json", 0o600)
    assert "hunter2" not in done.stdout + done.stderr

    options = json.loads(secret.read_text())
    options["actions"]["on"] = ["a class of an earlier model"]
    secret.write_text(json.dumps(options))
    with pytest.raises(InputError, match=r"The service's --on.*Nothing was switched"):
        api.deploy(exported.path, device="pi")


def test_unsure_frames_come_home_once_in_the_folder_of_their_guess(exported, fake_board):
    home = fake_board(tools={"systemctl": "true", "loginctl": "true"})
    with pytest.raises(InputError, match="No service there"):
        api.fetch(device="pi")
    rng = np.random.default_rng(0)
    first, second = (corner_picture(label, rng) for label in (MARKUP, GOOD))
    for number, frame in enumerate([first, first, second, first]):
        save(home / "belt" / f"{number}.png", frame)
    service = api.deploy(
        exported.path, device="pi", service=True, source="belt", min_score=1
    ).service
    run_service(home, service.unit)
    mine = save(home / HOME / "unsure" / "mine.jpg", first)

    printed = edgecnn("fetch", "--device", "pi").stdout
    assert "2 ambiguous. Left out 2 repeats." in printed
    photos = sorted(Path("fetched").glob("*/*"))
    assert [path.parent.name for path in photos] == [GOOD, MARKUP]
    assert list(mine.parent.iterdir()) == [mine]

    photos[1].rename(photos[0].with_name("corrected.jpg"))
    run_service(home, service.unit)
    again = api.fetch(device="pi")
    assert (again.photos, again.repeats) == ({}, 4)


def test_the_manuals_loop_drives_a_pin(exported, monkeypatch):
    from gpiozero import Device
    from gpiozero.pins.mock import MockFactory

    monkeypatch.setattr(Device, "pin_factory", MockFactory())
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/actions.md").read_text(), re.S)
    for old, new in (("model.tflite", exported.path), ("auto", "parts"), ("defect", MARKUP)):
        assert f'"{old}"' in example
        example = example.replace(f'"{old}"', repr(str(new)))
    write_parts([GOOD, MARKUP, MARKUP, OTHER])
    names = {}
    exec(example, names)
    assert [change.state for change in names["lamp"].pin.states] == [False, True, False]
