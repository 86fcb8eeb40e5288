"""Policy servers on the loopback address: vla-eval's own, and one that speaks openpi's wire format."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import msgpack
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

HOST = "127.0.0.1"


def toy_chunk(images, state, gain=1.0, steps=8):
    """It depends on every frame and on the state, and each of its actions is another."""
    brightness = sum(image.mean() for image in images) / 500
    return np.float32(gain * np.sin(20 * np.resize(state, 4) + brightness + np.arange(steps)[:, None]))


def openpi_array(array):
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _from_openpi(entry):
    if b"__ndarray__" not in entry:
        return entry
    return np.frombuffer(entry[b"data"], entry[b"dtype"]).reshape(entry[b"shape"])


def libero_keys(observation, gain=1.0):
    images = observation["observation/image"], observation["observation/wrist_image"]
    return {"actions": toy_chunk(images, observation["observation/state"], gain)}


@contextmanager
def openpi_server(answer=libero_keys, metadata=None, connected=lambda: None, **options):
    """Yields the address. `answer` gives a map, or else what is to be sent as it is."""

    def handle(connection):
        connected()
        connection.send(msgpack.packb(metadata or {}, default=openpi_array))
        try:
            for message in connection:
                try:
                    reply = answer(msgpack.unpackb(message, object_hook=_from_openpi))
                except KeyError as error:
                    reply = f"Traceback (most recent call last):\nKeyError: {error}"
                connection.send(
                    msgpack.packb(reply, default=openpi_array) if isinstance(reply, dict) else reply
                )
        except ConnectionClosed:
            pass

    with serve(handle, HOST, 0, compression=None, max_size=None, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://{HOST}:{server.socket.getsockname()[1]}"


@contextmanager
def vla_eval_server(port=0, gain=1.0, chunk_size=4, dies_after=0, act=""):
    """Yields the port. The process is killed at that many inferences, as by a lack of memory.

    With the folder of an `act`, the model is that policy, behind vla-eval's own bridge to LeRobot.
    """
    arguments = map(str, (port, gain, chunk_size, dies_after, act))
    with subprocess.Popen([sys.executable, __file__, *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def _serve_vla_eval(port, gain, chunk_size, dies_after, act):
    import anyio
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Toy(PredictModelServer):
        inferences = 0

        def predict(self, observation, context):
            self.inferences += 1
            if self.inferences == dies_after:
                os.kill(os.getpid(), signal.SIGKILL)
            assert [*observation["images"]] == ["agentview", "wrist"] and observation["task_description"]
            return {"actions": toy_chunk(observation["images"].values(), observation["states"], gain)}

    model = Toy(chunk_size=chunk_size or None)
    if act:
        from vla_eval.model_servers.lerobot import LeRobotModelServer

        model = LeRobotModelServer("act", act, device="cpu", chunk_size=chunk_size)

    async def run():
        async with anyio.create_task_group() as tasks:
            print(await tasks.start(serve_async, model, HOST, port), flush=True)

    anyio.run(run)


if __name__ == "__main__":
    _serve_vla_eval(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), sys.argv[5])
