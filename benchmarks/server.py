"""Decisions a second over HTTP, with 1 and with 32 clients: `make bench-server`.

The clients are connections of one other process, and their simulator costs nothing. So this is the most that the
server gives. Training is timed from the end of its first iteration.
"""

import asyncio
import contextlib
import json
import random
import socket
import subprocess
import sys
import tempfile
import time

SECONDS, EPISODE_STEPS = 3, 50


async def play(port, seconds):
    """Returns its decisions, after so many seconds or once the server stops. It writes HTTP by hand, for speed."""
    while True:
        with contextlib.suppress(ConnectionError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            break
        await asyncio.sleep(0.1)

    async def post(path, **content):
        body = json.dumps({"observation": [random.random() for _ in range(4)], **content})
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        headers = await reader.readuntil(b"\r\n\r\n")
        return json.loads(await reader.readexactly(int(headers.split(b"Content-Length:")[1].split()[0])))

    decisions, step, deadline = 0, 0, time.perf_counter() + seconds
    answer = await post("/start")
    while "error" not in answer:
        step += 1
        decisions += 1
        is_late = time.perf_counter() > deadline
        outcome = {"reward": answer["action"], "terminated": is_late or step == EPISODE_STEPS}
        answer = await post("/step", episode=answer["episode"], step=step, **outcome)
        if is_late:
            return decisions
        if answer.get("done"):
            answer, step = await post("/start"), 0
    assert answer["error"] == "stopped", answer
    return decisions


async def play_together(port, count, seconds):
    print(sum(await asyncio.gather(*(play(port, seconds) for _ in range(count)))))


@contextlib.contextmanager
def clients(port, count, seconds):
    command = [sys.executable, __file__, str(port), str(count), str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
            assert process.wait(30) == 0
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as own:
        return own.getsockname()[1]


def main():
    from gymnasium import spaces

    import covey
    from covey.algorithms import DQN, PPO

    def trained(algorithm, count, folder):
        """The rate, and the policy."""
        env, ends = covey.HttpEnv(spaces.Box(0, 1, (4,)), spaces.Discrete(2), port=free_port()), []

        def is_long_enough(progress):
            ends.append((time.perf_counter(), progress.steps))
            return ends[-1][0] - ends[0][0] > SECONDS

        with clients(env.port, count, 1e9):
            run = covey.fit(algorithm, env, steps=1_000_000, callbacks=[is_long_enough], storage_path=folder, verbose=0)
        return (ends[-1][1] - ends[0][1]) / (ends[-1][0] - ends[0][0]), run.policy

    def served(policy, count):
        port = free_port()
        with covey.PolicyServer(policy, port=port), clients(port, count, SECONDS) as process:
            return int(process.stdout.read()) / SECONDS

    print(f"{'Decisions a second':<20}{'1 client':>12}{'32 clients':>12}")
    with tempfile.TemporaryDirectory() as folder:
        for algorithm in (DQN(), PPO()):
            (alone, policy), (together, _) = (trained(algorithm, count, folder) for count in (1, 32))
            print(f"{'Training ' + type(algorithm).__name__:<20}{alone:>12,.0f}{together:>12,.0f}", flush=True)
    print(f"{'Serving':<20}{served(policy, 1):>12,.0f}{served(policy, 32):>12,.0f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(play_together(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
    else:
        main()
