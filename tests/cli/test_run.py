"""`podium run` on one host and on several."""

import json
import os
import re
import signal
import subprocess

import numpy as np
import pytest
from cluster import Job, chaos, negation, wait_until

FOREVER = 10**11
OUT = ["--outputs", "out.safetensors"]


def test_any_host_count_gives_the_same_bits_and_compiles_the_same(podium):
    program, inputs = chaos()
    state, _, push = inputs
    results, compiles = [], set()
    for hosts in (1, 2, 3, 4):
        results.append(podium.run(program, inputs, "--carry", 2, "--steps", 2, "--hosts", hosts, "--cache", hosts))
        assert (podium.report["hosts"], podium.report["cache_hits"]) == (hosts, 0)
        compiles.add(podium.report["compiles"])
    for _ in range(2):
        state = np.sin(state.sum(0) + state * push)
    np.testing.assert_allclose(results[0]["result0"], state, atol=1e-4)
    assert all(each["result0"].tobytes() == results[0]["result0"].tobytes() for each in results)
    assert compiles == {1}
    podium.run(program, inputs, "--carry", 2, "--hosts", 4, "--cache", 1)
    assert (podium.report["compiles"], podium.report["cache_hits"]) == (0, 1)


def test_large_tensors_cross_mpi_over_tcp(podium):
    podium.environment["OMPI_MCA_btl"] = "self,tcp"
    program, inputs = chaos(width=300_001)
    outputs = podium.run(program, inputs, "--hosts", 3)
    np.testing.assert_allclose(outputs["result0"], np.sin(inputs[0].sum(0) + inputs[0] * inputs[2]), atol=1e-5)


@pytest.mark.parametrize("hosts", [1, 2])
def test_inputs_and_outputs_of_every_size_keep_their_values(podium, hosts):
    program, inputs = negation([(3, 2), (0, 2), (1025, 1030), (70, 250), (2, 4_200_002), (5, 6), (900, 1200), (1, 2)])
    outputs = podium.run(program, inputs, "--hosts", hosts)
    for k, value in enumerate(inputs):
        np.testing.assert_array_equal(outputs[f"result{k}"], -value)


def test_every_step_runs_once(podium):
    outputs = podium.run(*chaos(cores=2), "--carry", 2, "--steps", 3000, "--hosts", 2)
    assert outputs["result1"] == podium.report["steps"] == 3000


def test_hosts_beyond_the_cores_are_not_started(podium):
    done = podium("run", *podium.write(*chaos(cores=1)), *OUT, "--hosts", 3)
    assert "work for 1 of the 3 hosts" in done.stderr


def test_the_users_mpi_settings_win(podium):
    podium.environment["OMPI_MCA_plm"] = "none_such"
    assert "mpirun ended with status" in podium.refuse(*chaos(), "--hosts", 2)


def test_only_several_hosts_need_mpirun(podium):
    podium.environment["PATH"] = str(podium.folder)
    podium.run(*chaos())
    assert "cannot start mpirun" in podium.refuse(*chaos(), "--hosts", 2)


def test_a_missing_input_is_named(podium):
    program, inputs = chaos()
    assert "takes arg2 (4x64xf32)" in podium.refuse(program, inputs[:2])


@pytest.mark.parametrize("flag", ["--outputs", "--report"])
def test_an_unwritable_path_is_found_before_the_run(podium, flag):
    done = podium("run", *podium.write(*chaos()), *OUT, "--steps", FOREVER, flag, "absent/file", status=1)
    assert "cannot write 'absent/file'" in done.stderr


def test_the_outputs_may_replace_the_inputs(podium):
    words = podium.write(*chaos())
    podium("run", *words, "--outputs", "in.safetensors")
    assert b"result0" in (podium.folder / "in.safetensors").read_bytes()


@pytest.mark.parametrize(
    "flags", [["--steps", "0"], ["--hosts", "two"], ["--timeout", "nan"], ["second.mlir"], ["--host", "-oProxy=x"]]
)
def test_bad_flags_are_usage_errors(podium, flags):
    assert "error" in podium("run", *podium.write(*chaos()), *OUT, *flags, status=2).stderr


def start_endless(podium, hosts):
    words = podium.write(*chaos())
    return Job(
        podium, "run", *words, *OUT, "--carry", 2, "--steps", FOREVER, "--hosts", hosts, "--checkpoint-every", 0.05
    )


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("moment", ["has joined", "wrote the checkpoint"])
def test_ctrl_c_leaves_no_process_and_no_output(podium, hosts, moment):
    with start_endless(podium, hosts) as job:
        job.wait_for(moment)
        os.killpg(job.process.pid, signal.SIGINT)
        assert "stopped by SIGINT" in job.finish(-signal.SIGINT)
    assert not list(podium.folder.glob("out.safetensors")) + list(podium.folder.glob("**/*.partial"))


def test_sigterm_has_its_status_before_any_worker_starts(podium):
    os.mkfifo(podium.folder / "slow.mlir")
    with Job(podium, "run", "slow.mlir", *OUT) as job, open(podium.folder / "slow.mlir", "w"):
        job.process.terminate()
        job.finish(75)


def test_a_killed_coordinator_leaves_no_worker_even_a_stopped_one(podium):
    with start_endless(podium, 2) as job:
        job.wait_for("wrote the checkpoint")
        job.send(job.worker(1), signal.SIGSTOP)
        job.process.kill()
        job.finish(-signal.SIGKILL)


def test_a_local_job_talks_on_loopback_and_keeps_its_keys_private(podium):
    podium.environment["OMPI_MCA_btl"] = "self,tcp"
    with start_endless(podium, 2) as job:
        job.wait_for("wrote the checkpoint")
        processes = job.processes()
        settings = processes[wait_until(lambda: job.worker(0), "a worker")][1]
        public = job.output() + " ".join(word for words, _ in processes.values() for word in words)
        assert settings["PODIUM_WORKER_KEY"] not in public
        assert settings["PODIUM_COORDINATOR_KEY"] not in public
        listing = subprocess.run(["ss", "-Htnap"], capture_output=True, text=True, check=True).stdout
        sockets = [line.split() for line in listing.splitlines() if any(f"pid={pid}," in line for pid in processes)]
        assert len(sockets) > 8
        assert [fields for fields in sockets if not fields[3].startswith(("127.0.0.1:", "[::1]:"))] == []


def test_the_trace_and_the_profile_cover_every_host_and_core(podium):
    done = podium("run", *podium.write(*chaos()), *OUT, "--steps", 7, "--hosts", 2, "--profile", "--trace", "t.json")
    events = [event for event in json.loads((podium.folder / "t.json").read_text())["traceEvents"] if "cat" in event]
    collectives = [event for event in events if event["cat"] == "collective"]
    assert len(collectives) == 7 * 4
    assert len({(event["pid"], event["tid"]) for event in collectives}) == 4
    assert {"compile", "dispatch", "kernel"} < {event["cat"] for event in events}
    assert re.search(r" 28 +collective +all_reduce.* program.mlir:8\n", done.stdout)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"alpha\nbeta;reboot\n", "hosts:2:1: error: 'beta;reboot' is not a machine's name"),
        (b"# none\n", "names no machine"),
        ("alpha\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_host_file_is_refused_with_its_place(podium, content, complaint):
    (podium.folder / "hosts").write_bytes(content)
    assert complaint in podium.refuse(*chaos(), "--hostfile", "hosts")


def test_other_machines_need_sound_private_keys(podium):
    def complaint():
        return podium.refuse(*chaos(), "--host", "localhost", "--listen", "127.0.0.1", "--keys", "keys")

    assert "`podium keygen` makes them" in complaint()
    key = podium("keygen", "--keys", "keys").stdout
    assert podium("keygen", "--keys", "keys").stdout == key
    (podium.folder / "keys/authorized_keys").write_text(f"{key.strip()} mine\r\nshort\r\n")
    assert "authorized_keys:2:1: error: this is not a key" in complaint()
    (podium.folder / "keys/secret_key").chmod(0o644)
    assert "other users can read" in complaint()
