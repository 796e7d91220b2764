"""Times a Llama step on two hosts over a slow link, to show how much of the exchange hides behind the computation.

    JAX_VENV/bin/python bench/overlap.py [--gigabits 1] [--tokens 2048] [--torch PYTHON] [--script]

It needs jax, and the right to make namespaces. Each host is a network namespace with half of the CPUs, and tc shapes
what it sends. Computation is the step's time with no shaping, and exchange the time that a host's bytes need. Choose
--tokens to make those two alike. Exits 1 if a step takes more than 1.2 times the longer of them. podium's times are the
medians of nine rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ |= {"JAX_PLATFORMS": "podium" if "--be-script" in sys.argv else "cpu"}
os.environ |= {"TPU_SKIP_MDS_QUERY": "1", "GLOO_SOCKET_IFNAME": "wire"}
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "cli"))

import jax
import jax.numpy as jnp
import numpy as np
from cluster import Network
from harness import BINARY, Podium
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from op_families import save

HOSTS, STEPS, ROUNDS, DEADLINE_S, ALLOWED_RATIO = 2, 12, 9, 600, 1.2
LAYERS, WIDTH, HIDDEN, HEAD, VOCABULARY, LENGTH = 8, 256, 704, 64, 1024, 128


def normalize(x: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def loss(weights: Any, tokens: Any) -> Any:
    x = weights["table"][tokens[:, :-1]]
    for block in weights["blocks"]:
        heads = ((normalize(x) @ block[name]).reshape(*x.shape[:2], -1, HEAD) for name in "qkv")
        x += jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape) @ block["o"]
        x += (jax.nn.silu(normalize(x) @ block["gate"]) * (normalize(x) @ block["up"])) @ block["down"]
    scores = jax.nn.log_softmax(normalize(x) @ weights["head"])
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()


def step(weights: Any, tokens: Any) -> Any:
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, jax.grad(loss)(weights, tokens))


def workload(options: argparse.Namespace, kind: str) -> tuple[Any, Any, Any]:
    """Returns the jitted step, and its arguments on the host and on the devices."""
    random = np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)

    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | dict.fromkeys(["gate", "up"], (WIDTH, HIDDEN))
    blocks = [
        {name: draw(*shape) for name, shape in (shapes | {"down": (HIDDEN, WIDTH)}).items()} for _ in range(LAYERS)
    ]
    weights = {"table": draw(VOCABULARY, WIDTH), "blocks": blocks, "head": draw(WIDTH, VOCABULARY)}
    tokens = random.integers(VOCABULARY, size=(options.tokens // LENGTH, LENGTH + 1), dtype=np.int32)
    mesh = Mesh(np.array(jax.devices()), ("data",))
    rows = NamedSharding(mesh, PartitionSpec("data"))
    held = rows if kind == "sharded" else NamedSharding(mesh, PartitionSpec())

    def place(array: Any, sharding: Any) -> Any:
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    placed = jax.tree.map(lambda array: place(array, held), weights), place(tokens, rows)
    return jax.jit(step, donate_argnums=0, out_shardings=held), (weights, tokens), placed


def be_jax_host(options: argparse.Namespace) -> None:
    jax.distributed.initialize(options.first_host, HOSTS, options.rank, cluster_detection_method="deactivate")
    jitted, _, (weights, tokens) = workload(options, options.kind)
    weights = jax.block_until_ready(jitted(weights, tokens))
    start = time.perf_counter()
    for _ in range(STEPS):
        weights = jax.block_until_ready(jitted(weights, tokens))
    print((time.perf_counter() - start) / STEPS)


def be_podium_script(options: argparse.Namespace) -> None:
    """The same loop as a script on podium's JAX platform. Reading a weight waits for all that the steps have left."""
    jitted, _, (weights, tokens) = workload(options, options.kind)
    times = []
    for steps in (2, 2, 2 + STEPS):
        start = time.perf_counter()
        for _ in range(steps):
            weights = jax.block_until_ready(jitted(weights, tokens))
        np.asarray(weights["head"])
        times.append(time.perf_counter() - start)
    print((times[2] - times[1]) / STEPS)


def time_script(options: argparse.Namespace, podium: Podium, network: Network, kind: str) -> float:
    settings = {"PODIUM_MACHINES": ",".join(network.names), "PODIUM_LISTEN": Network.HEAD}
    command = [
        *network.prefix,
        sys.executable,
        __file__,
        "--kind",
        kind,
        "--tokens",
        str(options.tokens),
        "--be-script",
    ]
    environment = podium.environment | network.environment | settings
    return float(subprocess.check_output(command, env=environment, timeout=DEADLINE_S))


def time_hosts(network: Network, *command: Any) -> float:
    """Starts a process for each host, with its rank as the last argument. Returns the longest time printed."""
    words = ["timeout", str(DEADLINE_S), *map(str, command)]
    hosts = [
        subprocess.Popen([*enter, *words, str(rank)], stdout=subprocess.PIPE)
        for rank, enter in enumerate(network.prefixes)
    ]
    return max(float(host.communicate()[0].split()[-1]) for host in hosts)


def time_peers(options: argparse.Namespace, network: Network, kind: str) -> dict[str, float]:
    seconds, first_host = {}, f"{network.names[0]}:7702"
    for enter, address in zip(network.prefixes, network.names, strict=True):
        subprocess.run([*enter, "hostname", address], check=True)  # JAX's Gloo listens at its host's name.
    if not options.no_jax:
        words = ["--kind", kind, "--tokens", options.tokens, "--first-host", first_host, "--rank"]
        seconds["JAX"] = time_hosts(network, sys.executable, __file__, *words)
    if options.torch:
        job = {
            "kind": kind, "hosts": HOSTS, "first_host": first_host, "steps": STEPS,
            "rows": options.tokens // LENGTH // HOSTS, "length": LENGTH, "layers": LAYERS, "width": WIDTH,
            "hidden": HIDDEN, "head": HEAD, "vocabulary": VOCABULARY,
        }  # fmt: skip
        script = Path(__file__).with_name("overlap_torch.py")
        seconds["PyTorch"] = time_hosts(network, options.torch, script, json.dumps(job))
    return seconds


def sent_bytes(network: Network) -> int:
    command = [*network.prefixes[0], "ip", "-json", "-stats", "link", "show", "wire"]
    return int(json.loads(subprocess.check_output(command))[0]["stats64"]["tx"]["bytes"])


def time_podium(podium: Podium, network: Network, carry: int) -> tuple[float, float]:
    """Returns the seconds of a step and the bytes that a host sends, as a long run's less a short one's."""
    command = [*network.prefix, BINARY, "run", "program.mlir", "--inputs", "in", "--outputs", "out", *network.flags]
    command += ["--report", "report", "--carry", carry, "--checkpoint-every", 0, "--restart"]
    settings = {"cwd": podium.folder, "env": podium.environment | network.environment, "timeout": DEADLINE_S}
    seconds, counts = [], []
    for steps in (2, 2 + STEPS):
        before = sent_bytes(network)
        subprocess.run([*map(str, command), "--steps", str(steps)], check=True, **settings)
        seconds.append(json.loads((podium.folder / "report").read_text())["seconds"]["steps"])
        counts.append(sent_bytes(network) - before)
    return (seconds[1] - seconds[0]) / STEPS, (counts[1] - counts[0]) / STEPS


def change_links(network: Network, *words: str) -> None:
    for enter in network.prefixes:
        subprocess.run([*enter, "tc", "qdisc", *words], check=True)


def compare(options: argparse.Namespace, kind: str, podium: Podium, network: Network) -> bool:
    jitted, arguments, placed = workload(options, kind)
    (podium.folder / "program.mlir").write_text(jitted.lower(*placed).as_text())
    leaves = jax.tree.leaves(arguments)
    save(podium.folder / "in", leaves)
    bits_per_s = options.gigabits * 1e9
    shaping = ["dev", "wire", "root", "tbf", "rate", f"{bits_per_s:.0f}bit", "burst", "256kb", "limit", "32mb"]
    free, shaped = [], []
    for number in range(ROUNDS):
        if number:
            change_links(network, "delete", *shaping)
        free.append(time_podium(podium, network, len(leaves) - 1))
        change_links(network, "add", *shaping)
        shaped.append(time_podium(podium, network, len(leaves) - 1))
    (compute_s, _), (step_s, step_bytes) = np.median(free, axis=0), np.median(shaped, axis=0)
    exchange_s = 8 * step_bytes / bits_per_s
    ratio = step_s / max(compute_s, exchange_s)
    line = (
        f"{kind}: computation {compute_s:.3f} s, exchange {exchange_s:.3f} s, step {step_s:.3f} s ({ratio:.2f} times)"
    )
    if options.script:
        line += f"; as a JAX script {time_script(options, podium, network, kind):.3f} s"
    for peer, peer_s in time_peers(options, network, kind).items():
        line += f"; {peer} {peer_s:.3f} s ({peer_s / step_s:.2f} times podium's)"
    print(line, flush=True)
    return bool(ratio <= ALLOWED_RATIO)


def compare_on_new_network(options: argparse.Namespace, kind: str) -> bool:
    cpus = sorted(os.sched_getaffinity(0))
    shares = [cpus[host::HOSTS] for host in range(HOSTS)]
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder), HOSTS, shares) as network:
        podium = Podium(Path(folder))
        network.make_keys(podium)
        return compare(options, kind, podium, network)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabits", type=float, default=1, help="the link's rate each way")
    parser.add_argument("--tokens", type=int, default=2048, help="in a batch, on both hosts together")
    parser.add_argument("--kind", choices=["replicated", "sharded"], help="how the weights are held (default: both)")
    parser.add_argument("--no-jax", action="store_true", help="do not time JAX's own two processes")
    parser.add_argument("--torch", help="a Python with PyTorch, to time its DDP and FSDP too")
    parser.add_argument("--script", action="store_true", help="time podium's JAX platform too, which must be installed")
    parser.add_argument("--be-script", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--first-host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        be_jax_host(options)
        return
    if options.be_script:
        be_podium_script(options)
        return
    jax.config.update("jax_num_cpu_devices", HOSTS)
    kinds = [options.kind] if options.kind else ["replicated", "sharded"]
    outcomes = [compare_on_new_network(options, kind) for kind in kinds]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
