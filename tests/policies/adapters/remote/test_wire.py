import socket
import threading
from contextlib import closing

import msgpack
import numpy as np
import pytest

from tests.policies.adapters.remote.servers import (
    HOST,
    openpi_array,
    openpi_server,
    toy_chunk,
    vla_eval_server,
)
from vla_robust.errors import InputError, ServerError
from vla_robust.policies.adapters.remote import wire
from vla_robust.policies.adapters.remote.conventions import usual_message
from vla_robust.policies.adapters.remote.fingerprint import REPEATS, same_model
from vla_robust.policies.adapters.remote.settings import (
    ServerSettings,
    read_settings,
    read_statistics,
    template,
    with_constants,
)
from vla_robust.policies.adapters.remote.wire import Connection
from vla_robust.policies.checkpoint.sources import find_policy, is_server


def connected(address, **settings):
    return closing(Connection(ServerSettings(**{"address": address, "protocol": "openpi"} | settings)))


def test_vla_evals_server_gets_the_arrays_and_may_send_whole_chunks_or_errors():
    image, state = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[:, ::-1], np.float32([1, 2, 3, 4])
    message = {"images": {"agentview": image, "wrist": image}, "states": state, "task_description": "go"}
    with (
        vla_eval_server(chunk_size=0) as port,
        connected(f"ws://{HOST}:{port}", protocol="vla-eval") as server,
    ):
        assert server.metadata["model_server"] == "Toy"
        server.start_episode("go")
        np.testing.assert_array_equal(server.ask(message), toy_chunk([image, image], state))
        with pytest.raises(ServerError, match="KeyError: 'images'"):
            server.ask({})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"actions": openpi_array(np.zeros(1)) | {b"dtype": "|O"}}, "only numbers are read"),
        ({"actions": openpi_array(np.zeros(1)) | {b"shape": [10**9, 10**9]}}, "failed"),
        ({"actions": openpi_array(np.zeros(1)) | {b"dtype": "what"}}, "failed"),
        ({"actions": np.array([[np.nan, 1]])}, "finite"),
        ({"actions": None}, "finite"),
        ({"actions": {"arm": [1], "gripper": [2]}}, "no array"),
        ({"actions": np.zeros(wire.LARGEST_MESSAGE // 8 + 1)}, "too big"),
        (msgpack.packb([1]), "a map is due"),
        (b"\xc1", "failed"),
        ("Traceback:\nRuntimeError: out of memory\n", "it raised RuntimeError: out of memory"),
    ],
    ids=range(10),
)
def test_a_bad_answer_is_the_servers_error_and_closes_the_connection(reply, message):
    with openpi_server(lambda _: reply) as address, connected(address) as server:
        with pytest.raises(ServerError, match=message):
            server.ask({})
        assert server.closed


@pytest.mark.slow
def test_a_server_that_stops_reading_does_not_hang_the_sender():
    release = threading.Event()
    with openpi_server(lambda _: release.wait() and {}, max_queue=1) as address:
        with connected(address, timeout=2) as server:
            for _ in range(4):
                server._send("observation", {})
            with pytest.raises(ServerError, match="no answer within 2 s"):
                server.ask({"frame": np.zeros(2**25, np.uint8)})
        release.set()


def test_frames_go_to_no_proxy_and_follow_no_redirect(monkeypatch):
    with socket.create_server((HOST, 0)) as other:
        elsewhere = f"{HOST}:{other.getsockname()[1]}"
        for name in ("http_proxy", "https_proxy", "ws_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://{elsewhere}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)

        def redirect(connection, request):
            response = connection.respond(302, "")
            response.headers["Location"] = f"ws://{elsewhere}"
            return response

        with openpi_server(metadata={"a": 1}) as address, connected(address) as server:
            assert server.metadata == {"a": 1}
        with openpi_server(process_request=redirect) as address, pytest.raises(ServerError):
            connected(address)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_the_key_is_sent_as_openpis_client_sends_it(monkeypatch):
    monkeypatch.setenv("TOY_KEY", "made-up")
    heard = []
    with (
        openpi_server(
            process_request=lambda _, request: heard.append(request.headers["Authorization"])
        ) as address,
        connected(address, api_key_variable="TOY_KEY"),
    ):
        assert heard == ["Api-Key made-up"]


@pytest.mark.parametrize("address", ["ws://", "ws://host:port", "ws://me:word@host:1", "ws://me:word@host:x"])
def test_a_bad_address_is_refused_without_connecting(address):
    with pytest.raises(InputError, match="address") as refusal:
        read_settings(address, None)
    assert ":word" not in str(refusal.value)


@pytest.mark.parametrize(
    ("stated", "images", "states"),
    [
        ({}, ["agentview", "wrist"], True),
        ({"observation_spec": {"image": {}, "state": {}}}, ["agentview"], False),
        ({"observation_params": {"send_state": True}}, ["agentview"], True),
        ({"observation_params": {"send_wrist_image": True}}, ["agentview", "wrist"], False),
    ],
)
def test_a_vla_eval_server_that_states_its_inputs_gets_no_others(stated, images, states):
    message = usual_message("vla-eval", {"scene": "a", "wrist": "b"}, stated)
    assert ([*message["images"]], "states" in message) == (images, states)


def test_send_takes_any_letter_case_and_constants_join_its_maps():
    message = template({"obs": {"a": "Scene", "q": "State[ 1 : 3 ]"}, "text": "Prompt"}, {"scene": "a"}, 4)
    joined = with_constants(message, {"obs": {"robot": 3}})
    assert joined == {"obs": {"robot": 3, "a": "scene", "q": "state[1:3]"}, "text": "prompt"}


def test_statistics_that_are_not_finite_are_refused(tmp_path):
    (tmp_path / "stats.json").write_text('{"action": {"mean": [0, NaN], "std": [1, 1]}, "state": {}}')
    with pytest.raises(InputError, match="no finite mean and std of 2 entries for action"):
        read_statistics(tmp_path / "stats.json", {"observation.state": 0, "action": 2})


def test_a_model_that_samples_is_known_again_and_told_from_one_nearby():
    rng = np.random.default_rng(0)

    def answers(shift=0.0):
        return rng.normal(shift, 1, (REPEATS, 100))

    assert sum(same_model(answers(), answers()) for _ in range(100)) >= 99
    assert not any(same_model(answers(), answers(0.7)) for _ in range(20))
    fixed = answers()[:1].repeat(REPEATS, axis=0)
    assert same_model(fixed, fixed * (1 + 1e-6)) and not same_model(fixed, fixed * 1.01)


def test_an_address_may_be_in_capitals_and_one_of_another_scheme_gets_a_hint():
    assert is_server("WS://Host:1") and read_settings("WS://Host:1", None)
    for address in ("localhost:8000", "http://localhost:8000/"):
        with pytest.raises(InputError, match="write ws://localhost:8000"):
            find_policy(address)
