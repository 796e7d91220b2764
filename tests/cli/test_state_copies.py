"""Replicas that each update only a share of their optimizer state."""

import contextlib
import json

import numpy as np
import pytest
from cluster import Job, wait_until
from harness import load_tensors
from test_overlap import postponing_step
from test_trials import REPLICA, flip_a_bit

LAYERS, WIDTH = 2, 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture
def step():
    return postponing_step(LAYERS, WIDTH, rows=2048)


@pytest.mark.parametrize("copies", [1, 2])
def test_shared_state_takes_less_memory_and_gives_the_same_bits_on_any_hosts(podium, step, copies):
    program, inputs, carry = step
    whole, shared = (
        podium.plan(program, inputs, "--carry", carry, *flags)["clusters"][0]["argument_bytes"]
        for flags in ([], ["--state-copies", copies])
    )
    assert whole - shared == LAYERS * WEIGHT_BYTES * (4 - copies) // 4

    flags = ["--carry", carry, "--steps", 3, "--restart"]
    expected = podium.run(program, inputs, *flags)
    for hosts in (1, 2, 4):
        np.testing.assert_equal(
            podium.run(program, inputs, *flags, "--state-copies", copies, "--hosts", hosts), expected
        )


def test_a_job_resumes_with_another_number_of_copies(podium, step):
    program, inputs, carry = step
    words = ["run", *podium.write(program, inputs), "--carry", carry, "--hosts", 2, "--report", "report"]
    for steps, flags in enumerate([["--state-copies", 1], [], ["--state-copies", 2]], 1):
        podium(*words, "--outputs", "resumed", "--checkpoints", "kept", "--steps", 2 * steps, *flags)
        assert json.loads((podium.folder / "report").read_text())["steps"] == 2
    podium(*words, "--outputs", "unbroken", "--steps", 6)
    np.testing.assert_equal(load_tensors(podium.folder / "resumed"), load_tensors(podium.folder / "unbroken"))


def test_asking_to_share_where_nothing_can_be_is_refused(podium, step):
    program, inputs, carry = step
    for flags in (["--carry", carry, "--state-copies", 3], ["--state-copies", 1]):
        assert "there is no optimizer state to share out" in podium.refuse(program, inputs, *flags)


def test_with_two_copies_corruption_is_still_found(podium):
    whole = "tensor<32768xui32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}"
    program = f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
      sdy.mesh @mesh = <["x"=4]>
      func.func @main(%state: {whole}, %zeros: {whole}) -> ({whole}) {{
        %next = stablehlo.add %state, %zeros : tensor<32768xui32>
        return %next : tensor<32768xui32>
      }}
    }}"""
    state = np.zeros(32768, np.uint32)
    state[: len(REPLICA)] = REPLICA
    words = ["run", *podium.write(program, [state, 0 * state]), "--outputs", "out", "--carry", 1, "--hosts", 2]
    with Job(podium, *words, "--state-copies", 2, "--steps", 10**11, "--checkpoint-every", 0.2) as job:
        job.wait_for("wrote the checkpoint")
        worker = job.worker(1)

        def is_found():
            with contextlib.suppress(OSError):
                flip_a_bit(worker, 7)
            return "bits differ" in job.output()

        wait_until(is_found, job.output)
