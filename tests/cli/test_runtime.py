"""Steps that never end, collectives that disagree, too little memory, and machines that leave and come back."""

import json
import os
import re
import signal

import numpy as np
import pytest
from cluster import Job, Network, chaos, negation, wait_until
from harness import load_tensors

FOREVER = 10**11
needs_namespaces = pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")

# It counts its steps, and the sixth never ends.
ENDLESS = """module attributes {mhlo.num_partitions = 2 : i32} {
  func.func @main(%count: tensor<i32>) -> tensor<i32> {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %five = stablehlo.constant dense<5> : tensor<i32>
    %kept = stablehlo.while(%x = %count) : tensor<i32> cond {
      %is_five = stablehlo.compare EQ, %x, %five : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %is_five : tensor<i1>
    } do {
      %same = stablehlo.maximum %x, %one : tensor<i32>
      stablehlo.return %same : tensor<i32>
    }
    %next = stablehlo.add %kept, %one : tensor<i32>
    return %next : tensor<i32>
  }
}"""


def run_words(podium, program, inputs, *flags):
    return ["run", *podium.write(program, inputs), "--outputs", "out", "--report", "report.json", *flags]


@pytest.mark.parametrize("hosts", [1, 2])
def test_an_endless_step_is_reported_with_its_line_and_sigterm_ends_it(podium, hosts):
    words = run_words(podium, ENDLESS, [np.int32(0)], "--carry", 1, "--steps", 99, "--hosts", hosts, "--timeout", 1)
    with Job(podium, *words) as job:
        job.wait_for("has not finished")
        job.process.terminate()
        # The only worker of one host keeps no snapshot, so the steps before are lost, and the status must not hide it.
        output = job.finish(os.EX_TEMPFAIL if hosts > 1 else -signal.SIGTERM)
    assert re.search(r"host 0 \(.*\) has not finished", output)
    assert "so it is given up" in output
    if hosts > 1:
        step = int(re.search(r"resumes at step (\d+)", output)[1])
        podium(*words, "--steps", 5)
        assert 0 < step <= 5 == load_tensors(podium.folder / "out")["result0"]


def test_status_shows_a_job_on_no_standing_cluster_and_where_it_is_stuck(podium):
    words = run_words(podium, ENDLESS, [np.int32(0)], "--carry", 1, "--steps", 99, "--hosts", 2, "--timeout", 4)
    with Job(podium, *words) as job:
        job.wait_for("has not finished")
        jobs = json.loads(podium("status", "--json").stdout)["jobs"]
        table = podium("status").stdout
    (shown,) = (each for each in jobs if each["number"] == job.process.pid)
    assert (shown["hosts"], len(shown["unfinished"])) == (2, 2)
    assert "--carry 1" in shown["title"]
    assert shown["waited_seconds"] > 4
    assert re.search(r"host 1 \(.*\) has not finished: core 0 is at program.mlir:\d+", shown["unfinished"][1])
    assert shown["unfinished"][1] in table


def collective(op):
    return f"""%{op} = "stablehlo.all_reduce"(%x) <{{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}}> ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.{op} %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }}) : (tensor<f32>) -> tensor<f32>
      stablehlo.return %{op} : tensor<f32>"""


@pytest.mark.parametrize("other", [collective("maximum"), "stablehlo.return %x : tensor<f32>"], ids=["other", "none"])
def test_collectives_that_disagree_end_the_run_with_no_restart(podium, other):
    program = f"""module attributes {{mhlo.num_replicas = 2 : i32}} {{
      func.func @main(%x: tensor<f32>) -> tensor<f32> {{
        %id = stablehlo.replica_id : tensor<ui32>
        %branch = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
        %y = "stablehlo.case"(%branch) ({{ {collective("add")} }}, {{ {other} }}) : (tensor<i32>) -> tensor<f32>
        return %y : tensor<f32>
      }}
    }}"""
    message = podium.refuse(program, [np.ones(2, "float32")], "--hosts", 2)
    assert all(words in message for words in ["host 0", "host 1", "in step 1"])
    assert "again" not in message


@pytest.fixture
def network(podium):
    with Network(podium.folder, 2) as machines:
        machines.make_keys(podium)
        yield machines


def start(podium, network, *flags, prefix=()):
    words = run_words(podium, *chaos(), "--carry", 2, "--steps", FOREVER, "--timeout", 2, *network.flags, *flags)
    return Job(podium, *words, prefix=[*network.prefix, *prefix], environment=network.environment)


def stop(podium, job, progress="took a snapshot after"):
    """Returns the report, after checking that the state which was saved has the right bits."""
    job.wait_for(progress, job.output().count(progress) + 1)
    job.process.terminate()
    step = int(re.search(r"resumes at step (\d+)", job.finish(os.EX_TEMPFAIL))[1])
    report = json.loads((podium.folder / "report.json").read_text())
    podium(*run_words(podium, *chaos(), "--carry", 2, "--steps", step + 1))
    expected = podium.run(*chaos(), "--carry", 2, "--steps", step + 1)["result0"]
    np.testing.assert_array_equal(load_tensors(podium.folder / "out")["result0"], expected)
    return report, step


@needs_namespaces
def test_a_machine_that_is_told_of_its_preemption_hands_over_with_no_step_lost(podium, network):
    with start(podium, network) as job:
        job.wait_for("took a snapshot after")
        job.send(job.worker(1), signal.SIGTERM)
        job.wait_for("going on without 10.77.0.2")
        report, step = stop(podium, job)
    assert (report["hosts"], report["restarts"], report["steps"]) == (1, 0, step)
    assert 0 < report["goodput"] < 1


@needs_namespaces
def test_a_machine_that_comes_back_is_taken_in_again(podium, network):
    with start(podium, network) as job:
        job.wait_for("took a snapshot after")
        network.cut(1)
        job.wait_for("going on without 10.77.0.2")
        (podium.folder / "10.77.0.2.gone").unlink()
        network.configure(network.prefix, "link set port1 master bridge")
        job.wait_for("10.77.0.2 answers again")
        report, _ = stop(podium, job)
    assert (report["hosts"], report["restarts"]) == (2, 1)


@needs_namespaces
def test_large_tensors_cross_the_wire_to_other_machines_and_back(podium, network):
    program, inputs = negation([(1025, 1030), (70, 250)])
    words = run_words(podium, program, inputs, *network.flags)
    with Job(podium, *words, prefix=network.prefix, environment=network.environment) as job:
        job.finish(0)
    for k, value in enumerate(inputs):
        np.testing.assert_array_equal(load_tensors(podium.folder / "out")[f"result{k}"], -value)


def mounting(command):
    return ["unshare", "--mount", "sh", "-c", f'mount {command} && exec "$@"', "sh"]


@needs_namespaces
def test_a_small_dev_shm_loses_nothing(podium):
    words = run_words(podium, *chaos(width=1 << 20), "--carry", 2, "--steps", FOREVER, "--hosts", 2)
    with Job(podium, *words, prefix=mounting("-t tmpfs -o size=64k none /dev/shm")) as job:
        job.wait_for("took a snapshot after")
        job.send(job.worker(1), signal.SIGKILL)
        job.wait_for("finished their first step", 2)
        job.process.terminate()
        assert "not taken" not in job.finish(os.EX_TEMPFAIL)


@needs_namespaces
def test_with_no_memory_for_snapshots_a_job_goes_back_to_its_checkpoint(podium, network):
    (podium.folder / "meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 0 kB\n")
    with start(podium, network, "--checkpoint-every", 0.05, prefix=mounting("--bind meminfo /proc/meminfo")) as job:
        job.wait_for("there is too little free memory")
        job.wait_for("wrote the checkpoint", job.output().count("wrote the checkpoint") + 2)
        job.send(wait_until(lambda: job.worker(1), job.output), signal.SIGKILL)
        job.wait_for("too little memory for snapshots; going back to the last checkpoint")
        stop(podium, job, "wrote the checkpoint")
