"""JAX_PLATFORMS=podium. JAX picks its platforms once, so each test is a process of its own."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import pytest
from cluster import Network
from harness import Podium
from plugins import CPU_PLUGIN, ISOLATE, find_plugin

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
DEADLINE = 300
PRELUDE = "import os, sys, jax, jax.numpy as jnp, numpy as np\n"


class Scripts:
    def __init__(self, folder, environment):
        self.folder, self.mark = folder, f"SCRIPT_MARK={uuid.uuid4().hex}"
        settings = {"JAX_PLATFORMS": "podium", "PODIUM_HOSTS": "2", "PODIUM_CORES": "4"}
        self.environment = os.environ | environment | settings | dict([self.mark.split("=")])
        self.environment["PODIUM_REPORT"] = str(folder / "report.json")

    def write(self, text):
        (self.folder / "script.py").write_text(PRELUDE + textwrap.dedent(text))
        return self.folder / "script.py"

    @contextlib.contextmanager
    def start(self, text, **settings):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-u", self.write(text)]
        with subprocess.Popen(command, env=self.environment | settings, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, text, status=0, **settings):
        with self.start(text, **settings) as process:
            output, errors = process.communicate(timeout=DEADLINE)
        assert process.returncode == status, errors
        return errors if status else output

    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    def processes(self, *variables):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if {self.mark, *variables} <= set((process / "environ").read_text("latin-1").split("\0")):
                    found.append(int(process.name))
        return found

    def require_none_left(self):
        deadline = time.monotonic() + 60
        while self.processes():
            assert time.monotonic() < deadline, "a process has outlived the script"
            time.sleep(0.05)


@pytest.fixture
def scripts(tmp_path, python_environment):
    scripts = Scripts(tmp_path, python_environment)
    yield scripts
    scripts.require_none_left()


def test_what_a_script_sees(scripts):
    checks = Path(__file__).with_name("platform_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", checks]
    done = subprocess.run(command, env=scripts.environment, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_a_script_sees_on_a_vendors_devices(scripts):
    plugin = find_plugin(CPU_PLUGIN)
    command = [*ISOLATE, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest"]
    settings = {"PODIUM_BACKEND": "pjrt", "PODIUM_PLUGIN": str(plugin), "PODIUM_HOSTS": "1", "PODIUM_CORES": "2"}
    command.append(Path(__file__).with_name("device_checks.py"))
    done = subprocess.run(command, env=scripts.environment | settings, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stdout + done.stderr


def test_nothing_changes_for_a_script_that_does_not_ask(scripts):
    text = "print(jax.devices()[0].platform, 'jax_plugins.podium_platform' in sys.modules, 'podium' in sys.modules)"
    assert scripts.run(text, JAX_PLATFORMS="cpu") == "cpu True False\n"


def test_a_bad_setting_or_release_is_named(scripts):
    assert "PODIUM_HOSTS" in scripts.run("jax.devices()", status=1, PODIUM_HOSTS="two")
    moved = "from jax._src import array; del array.shard_device_array; jax.devices()"
    assert "podium cannot serve JAX" in scripts.run(moved, status=1)


@pytest.mark.parametrize("hosts", ["1", "2"])
def test_a_second_run_compiles_nothing(scripts, tmp_path, hosts):
    text = "print(jnp.tanh(jax.device_put(np.zeros(4), jax.devices()[-1]) + 1).sum() > 3)"
    for is_first in True, False:
        assert scripts.run(text, PODIUM_HOSTS=hosts, PODIUM_CACHE=str(tmp_path / "cache")) == "True\n"
        assert (scripts.report()["compiles"] > 0) == is_first
    assert "jit_tanh" in Podium(tmp_path)("cache", "ls", "--cache", tmp_path / "cache").stdout


def test_the_cache_says_why_a_function_missed(scripts, tmp_path):
    text = """
        def step(x):
            return x + 1

        jax.jit(step)(np.zeros(3)), jax.jit(step)(np.zeros(5))
    """
    scripts.run(text, PODIUM_HOSTS="1", PODIUM_CACHE=str(tmp_path / "cache"))
    answer = Podium(tmp_path)("cache", "why", "jit_step", "--cache", tmp_path / "cache").stdout
    assert "argument 0: 5xf32 was 3xf32" in answer


def test_a_lost_worker_changes_no_value_and_repeats_no_callback(scripts):
    text = """
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
        calls = []

        def note(total):
            calls.append(total)
            return np.int32(len(calls))

        @jax.jit(donate_argnums=0)
        def step(x):
            return jnp.roll(x, 1) + jax.experimental.io_callback(note, x[0], x.sum())

        x = jax.device_put(np.arange(8), rows)
        for k in range(6):
            x = step(x)
            if k == 2:
                print(x[0])
                input()
        print(x.tolist(), len(calls))
    """
    with scripts.start(text) as process:
        assert process.stdout.readline() == "11\n"
        workers = scripts.processes("OMPI_COMM_WORLD_RANK=1")
        os.kill(next(k for k in workers if Path(f"/proc/{k}/comm").read_text() == "podium\n"), signal.SIGKILL)
        output, errors = process.communicate("\n", timeout=DEADLINE)
    assert output == "[23, 24, 25, 26, 27, 28, 21, 22] 6\n", errors
    assert scripts.report()["restarts"] == 1


@pytest.mark.parametrize("wait", ["x.block_until_ready()", "print(x)", "while True: x = x + 1"])
@pytest.mark.parametrize("hosts", ["1", "2"])
def test_ctrl_c_ends_an_endless_step(scripts, hosts, wait):
    text = f"""
        def spin(x):
            jax.debug.print("spinning")
            return jax.lax.while_loop(lambda x: x < 2, jnp.sin, x)

        x = jax.jit(spin)(1.0)
        {wait}
    """
    with scripts.start(text, PODIUM_HOSTS=hosts) as process:
        assert process.stdout.readline() == "spinning\n"
        # A signal that comes just before a wait in C begins does not end it, and a user would press the keys again.
        for _ in range(6):
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        assert "KeyboardInterrupt" in process.communicate(timeout=1)[1]


def test_a_killed_script_leaves_no_process(scripts):
    with scripts.start("print(jnp.arange(3).sum()); input()") as process:
        assert process.stdout.readline() == "3\n"
        assert scripts.processes("OMPI_COMM_WORLD_RANK=1")


def test_a_fork_leaves_the_cluster_to_its_parent(scripts):
    text = """
        x = jnp.arange(3)
        if os.fork() == 0:
            try:
                np.asarray(x)
            except jax.errors.JaxRuntimeError as error:
                print("forked" in str(error))
            del x
            os._exit(0)
        os.wait()
        print(x.sum())
    """
    assert scripts.run(text) == "True\n3\n"


def test_launch_sets_the_platform_and_the_cluster(scripts, tmp_path, python_environment):
    script = scripts.write("print([device.host for device in jax.devices()], sys.argv[1:])")
    environment = os.environ | python_environment | {"PODIUM_PYTHON": sys.executable}
    command = [os.environ["PODIUM"], "launch", "--hosts", "2", "--cores", "4", script, "--hosts", "9"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=DEADLINE)
    assert done.stdout == "[0, 0, 1, 1] ['--hosts', '9']\n", done.stderr


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
@pytest.mark.parametrize("held", ["whole", "by_rows"])
def test_state_is_whole_whenever_a_script_looks_though_machines_move_work_between_its_steps(scripts, held):
    text = f"""
        import hashlib
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
        whole, by_rows = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in ((), ("x",)))
        held = {held}
        random, digest = np.random.default_rng(0), hashlib.sha256()

        def draw(rows, sharding):
            return jax.device_put(random.normal(0, 0.05, (rows, 512)).astype("float32"), sharding)

        def loss(weights, x):
            for weight in weights:
                x = jax.lax.with_sharding_constraint(jnp.tanh(x @ weight), by_rows)
            return (x * x).sum()

        def with_another_last_shard(weight):
            *parts, last = (shard.data for shard in weight.addressable_shards)
            other = last if held is whole else jax.device_put(np.full(last.shape, 0.01, "float32"), last.device)
            return jax.make_array_from_single_device_arrays(weight.shape, held, [*parts, other])

        def update(weights, x, rate):
            value, gradients = jax.value_and_grad(loss)(weights, x)
            return [weight - rate * gradient for weight, gradient in zip(weights, gradients)], value

        step = jax.jit(update, donate_argnums=0, out_shardings=(held, whole))
        interruptions = [
            lambda weights: digest.update(np.asarray(weights[-1]).tobytes()) or weights,
            lambda weights: [weight * 0.5 for weight in weights],
            lambda weights: weights[::-1],
            lambda weights: [*weights[:-1], draw(512, held)],
            lambda weights: [*weights[:-1], with_another_last_shard(weights[-1])],
        ]
        weights = [draw(512, held) for _ in range(12)]
        for interrupt in interruptions:
            for k in range(4):
                weights, value = step(weights, draw(2048, by_rows), np.float32(0.001 * (k + 1)))
                digest.update(np.asarray(value).tobytes())
            weights = interrupt(weights)
        digest.update(np.asarray(weights).tobytes())
        print(digest.hexdigest())
    """
    expected = scripts.run(text, PODIUM_HOSTS="1")
    command = Podium(scripts.folder)
    with Network(scripts.folder, 2) as network:
        network.make_keys(command)
        settings = {"PODIUM_MACHINES": ",".join(network.names), "PODIUM_LISTEN": Network.HEAD}
        settings["XDG_CONFIG_HOME"] = command.environment["XDG_CONFIG_HOME"]
        words = [*network.prefix, sys.executable, scripts.write(text)]
        environment = scripts.environment | network.environment | settings
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stdout) == (0, expected), done.stderr
