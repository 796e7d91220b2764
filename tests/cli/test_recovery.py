"""Checkpoints, and runs that lose workers or their coordinator and still end with the same bits."""

import ctypes
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from cluster import Job, Network, chaos
from disks import separate_disks
from harness import load_tensors

FOREVER = 10**11  # So a fault always finds the run going, however fast the machine is.
SAVED = "wrote the checkpoint"
needs_namespaces = pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")


def arguments(podium, *flags):
    words = ["run", *podium.write(*chaos(width=4096)), "--outputs", "out.safetensors", "--report", "report.json"]
    return [*words, "--carry", 2, "--steps", FOREVER, "--checkpoint-every", 0.02, *flags]


def outcome(podium):
    return {name: value.tobytes() for name, value in load_tensors(podium.folder / "out.safetensors").items()}


def report(podium):
    return json.loads((podium.folder / "report.json").read_text())


def stop_after_progress(job):
    """Returns the output, and the step from which the run would resume."""
    job.wait_for(SAVED, job.output().count(SAVED) + 1)
    job.process.terminate()
    output = job.finish(75)
    return output, int(re.search(r"resumes at step (\d+)", output)[1])


def assert_ends_as_if_undisturbed(podium, step, *flags):
    podium(*arguments(podium, "--steps", step + 5, "--checkpoint-every", 0))
    expected = outcome(podium)
    podium(*arguments(podium, "--steps", step + 5, *flags))
    assert (report(podium)["steps"], outcome(podium)) == (5, expected)


@pytest.fixture
def network(podium):
    with Network(podium.folder, 3) as machines:
        machines.list = machines.make_keys(podium)
        yield machines


def on_network(podium, network, *flags):
    words = arguments(podium, *network.flags, *flags)
    return Job(podium, *words, prefix=network.prefix, environment=network.environment)


@pytest.mark.parametrize(("fault", "named"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "has not answered for 2 s")])
def test_a_lost_worker_is_named_and_the_run_goes_on(podium, fault, named):
    with Job(podium, *arguments(podium, "--hosts", 3, "--timeout", 2)) as job:
        job.wait_for(SAVED)
        victim = job.worker(1)
        job.send(victim, fault)
        job.wait_for("starting the workers again")
        output, step = stop_after_progress(job)
    assert f"process {victim}) {named}" in output
    assert (report(podium)["restarts"], report(podium)["compiles"]) == (1, 1)
    assert_ends_as_if_undisturbed(podium, step)


def knock(address, coordinator_key, secret_key, frames, until):
    """Sends frames through libzmq, as no podium would, and stays connected until `until` returns."""
    zmq, pointer = ctypes.CDLL("libzmq.so.5"), ctypes.c_void_p
    dealer, linger, public_option, secret_option, server_option = 5, 17, 48, 49, 50  # From zmq.h.
    zmq.zmq_ctx_new.restype = zmq.zmq_socket.restype = pointer
    context = pointer(zmq.zmq_ctx_new())
    socket = pointer(zmq.zmq_socket(context, dealer))
    public_key = ctypes.create_string_buffer(41)
    assert zmq.zmq_curve_public(public_key, secret_key) == 0
    options = {
        linger: bytes(4),
        public_option: public_key.value,
        secret_option: secret_key,
        server_option: coordinator_key,
    }
    for option, value in options.items():
        assert zmq.zmq_setsockopt(socket, option, value, ctypes.c_size_t(len(value))) == 0
    assert zmq.zmq_connect(socket, address) == 0
    for frame in frames:
        zmq.zmq_send(socket, frame, ctypes.c_size_t(len(frame)), 1)  # It does not wait.
    until()
    zmq.zmq_close(socket)
    zmq.zmq_ctx_term(context)


def test_an_unknown_key_and_malformed_messages_leave_a_job_undisturbed(podium):
    with Job(podium, *arguments(podium, "--hosts", 2)) as job:
        job.wait_for(SAVED)
        words, settings = job.processes()[job.worker(1)]
        address = re.search(r"tcp://127\.0\.0\.1:\d+", " ".join(words))[0].encode()
        coordinator, listed = (settings[f"PODIUM_{name}_KEY"].encode() for name in ("COORDINATOR", "WORKER"))
        endless_hello = b"PD\6\0\1" + bytes(11) + b"\xdd\xff\xff\xff\xff"
        knock(address, coordinator, b"1" * 40, [endless_hello], lambda: job.wait_for("its key is not listed"))
        knock(address, coordinator, listed, [endless_hello], lambda: job.wait_for("cut short or damaged"))
        knock(address, coordinator, listed, [b"hello?"] * 900, lambda: job.wait_for("not in podium's protocol"))
        _, step = stop_after_progress(job)
    assert report(podium)["restarts"] == 0
    assert_ends_as_if_undisturbed(podium, step)


def test_restarts_are_bounded(podium):
    with Job(podium, *arguments(podium, "--hosts", 2, "--restarts", 1, "--checkpoint-every", 0)) as job:
        for launch in (1, 2):
            job.wait_for("host 0 has joined", launch)
            job.send(job.worker(0), signal.SIGKILL)
        assert "gave up after 1 restart" in job.finish(1)


def stop_early(podium, *flags):
    with Job(podium, *arguments(podium, "--checkpoints", "kept", *flags)) as job:
        job.wait_for(SAVED, 2)
        job.process.terminate()
        output = job.finish(75)
    checkpoints = sorted((podium.folder / "kept").iterdir())
    steps = [int(path.name.removeprefix("step-")) for path in checkpoints]
    assert len(steps) == 2
    assert f"resumes at step {steps[1]}" in output
    return checkpoints, steps


def test_sigterm_saves_and_the_checkpoint_restores_on_another_host_count(podium):
    checkpoints, steps = stop_early(podium, "--hosts", 2)
    assert load_tensors(checkpoints[1] / "shard-00000.safetensors")["arg1@"] == steps[1]
    assert load_tensors(checkpoints[1] / "shard-00001.safetensors")["arg0@3,0"].shape == (1, 4096)
    podium(*arguments(podium, "--steps", steps[1] + 5, "--checkpoint-every", 0))
    expected = outcome(podium)
    podium(*arguments(podium, "--checkpoints", "kept", "--steps", steps[1] + 5, "--hosts", 3))
    assert (report(podium)["steps"], outcome(podium)) == (5, expected)


@pytest.mark.parametrize("damage", ["flip shard", "truncate shard", "remove shard", "flip manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(podium, damage):
    checkpoints, steps = stop_early(podium)
    path = next(checkpoints[1].glob(damage.split()[1] + "*"))
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= damage.startswith("flip")
    path.write_bytes(data[:-1] if damage.startswith("truncate") else data)
    if damage.startswith("remove"):
        path.unlink()
    done = podium(*arguments(podium, "--checkpoints", "kept", "--steps", steps[1] + 1))
    assert "is damaged" in done.stderr
    assert f"resuming at step {steps[0]} " in done.stderr
    assert load_tensors(podium.folder / "out.safetensors")["result1"] == steps[1] + 1


@needs_namespaces
@pytest.mark.parametrize(("hosts", "heir"), [(2, "10.77.0.3"), (3, "the other hosts")])
def test_the_cores_of_a_machine_that_is_gone_move(podium, network, hosts, heir):
    with on_network(podium, network, "--hosts", hosts, "--timeout", 2) as job:
        job.wait_for(SAVED)
        network.cut(1)
        job.wait_for("starting the workers again")
        output, step = stop_after_progress(job)
    assert "host 1 (machine1, " in output
    assert f"going on without 10.77.0.2, whose cores move to {heir}" in output
    assert (report(podium)["hosts"], report(podium)["compiles"]) == (2, 1)
    assert_ends_as_if_undisturbed(podium, step)


def resume_on_network(podium, network, step, *flags):
    with on_network(podium, network, "--checkpoints", "disk/kept", "--steps", step, *flags) as job:
        output = job.finish()
    resumed = outcome(podium)
    podium(*arguments(podium, "--steps", step, "--checkpoint-every", 0))
    assert outcome(podium) == resumed
    return output


@needs_namespaces
@pytest.mark.parametrize("is_shared", [True, False])
def test_hosts_write_and_read_their_own_shards_only_on_a_shared_disk(podium, network, is_shared):
    if not is_shared:
        separate_disks(network)
    with on_network(podium, network, "--checkpoints", "disk/kept") as job:
        output, step = stop_after_progress(job)
    assert len(list(podium.folder.glob(f"disk/kept/step-{step:012}/shard-*"))) == 3
    output += resume_on_network(podium, network, step + 2, "--hosts", 2)
    assert output.count("checkpoints pass through the coordinator") == (0 if is_shared else 2)


def test_replicated_state_is_dealt_among_its_holders(podium):
    values = [f"%{name}: tensor<8xf32>" for name in "abcd"]
    program = f"""module attributes {{mhlo.num_partitions = 2 : i32}} {{
      func.func @main({", ".join(values)}) -> ({", ".join(["tensor<8xf32>"] * 4)}) {{
        return %b, %c, %d, %a : {", ".join(["tensor<8xf32>"] * 4)}
      }}
    }}"""
    inputs = list(np.arange(32, dtype="float32").reshape(4, 8))
    for steps in 1, 3:
        outputs = podium.run(program, inputs, "--carry", 4, "--steps", steps, "--hosts", 2, "--checkpoints", "kept")
    assert [len(load_tensors(path)) for path in podium.folder.glob("kept/*3/shard-*")] == [2, 2]
    assert (podium.report["steps"], outputs["result0"].tolist()) == (2, inputs[3].tolist())


@needs_namespaces
@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_same_command_finds_the_other_copy_when_the_coordinators_disk_is_lost(podium, network, is_damaged):
    separate_disks(network)
    with on_network(podium, network, "--checkpoints", "disk/kept") as job:
        job.wait_for(SAVED, 2)
        _, step = stop_after_progress(job)
    shutil.rmtree(podium.folder / "disk/kept")
    earlier, newest = sorted(podium.folder.glob("10.*/disk/kept.copy/*"))
    assert newest.name == f"step-{step:012}"
    if is_damaged:
        (newest / "shard-00001.safetensors").write_bytes(b"")
    output = resume_on_network(podium, network, step + 1)
    assert f"resuming at step {int(earlier.name[5:]) if is_damaged else step} " in output
    assert not newest.parent.exists()


@needs_namespaces
def test_the_thread_that_answers_pings_writes_no_copy_of_a_checkpoint(podium, network):
    """A slow disk would make its host seem frozen. That thread is a worker's first."""

    def written_bytes(worker):
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{worker}/task/{worker}/io").read_text())[1])

    separate_disks(network)
    with on_network(podium, network, "--checkpoints", "disk/kept") as job:
        job.wait_for(SAVED)
        before = {worker: written_bytes(worker) for worker in map(job.worker, range(3))}
        job.wait_for(SAVED, job.output().count(SAVED) + 3)
        most_bytes = max(written_bytes(worker) - count for worker, count in before.items())
        stop_after_progress(job)
    newest = max(podium.folder.glob("10.*/disk/kept.copy/*"))
    assert most_bytes < sum(path.stat().st_size for path in newest.iterdir())


@needs_namespaces
def test_a_machine_that_cannot_be_reached_at_the_start_is_named(podium, network):
    network.cut(2)
    hostfile = "\ufeff# The lab\r\n10.77.0.1 slots=4\r\n\r\n  10.77.0.2# old\r\n10.77.0.3"
    (podium.folder / "hosts").write_bytes(hostfile.encode())
    with on_network(podium, network, "--hostfile", "hosts", "--restarts", 0) as job:
        assert "error: host 2 (10.77.0.3) cannot be reached" in job.finish(1)


@needs_namespaces
def test_a_machine_whose_key_is_not_listed_does_not_get_in(podium, network):
    network.list.write_text("".join(network.list.read_text().splitlines(keepends=True)[:-1]))
    with on_network(podium, network, "--restarts", 0) as job:
        assert "refused a connection from 10.77.0.3: its key is not listed" in job.finish(1)
