"""Exchanges that run beside computation change no bit, on any number of hosts."""

import json
import re
import signal

import numpy as np
import pytest
from cluster import Job, Network
from harness import load_tensors
from test_partition import dot, f32, on

LAYERS, WIDTH, ROWS = 3, 512, 2048
WEIGHT, BATCH = f32(WIDTH, WIDTH), f32(ROWS, WIDTH)
BY_ROWS = '{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>}'


def training_step(weight_sharding):
    """A chain of products, and then an update of each weight from the last to the first."""
    body = ""
    for k in range(LAYERS):
        body += dot(f"y{k}", f"x{k}", f"w{k}", ROWS, WIDTH, WIDTH)
        body += f"%x{k + 1} = stablehlo.tanh %y{k} {BY_ROWS} : {BATCH}\n"
    for k in reversed(range(LAYERS)):
        body += f"%g{k} = stablehlo.dot_general %x{k}, %x{k + 1}, contracting_dims = [0] x [0]"
        body += f" : ({BATCH}, {BATCH}) -> {WEIGHT}\n"
    body += "".join(f"%new{k} = stablehlo.subtract %w{k}, %g{k} : {WEIGHT}\n" for k in range(LAYERS))
    weight = WEIGHT + on(weight_sharding, "")
    return f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
      sdy.mesh @mesh = <["x"=4]>
      func.func @main({"".join(f"%w{k}: {weight}, " for k in range(LAYERS))}%x0: {BATCH}{on("x", "")})
          -> ({", ".join([weight] * LAYERS)}) {{
        {body}
        return {", ".join(f"%new{k}" for k in range(LAYERS))} : {", ".join([WEIGHT] * LAYERS)}
      }}
    }}"""


def draw_inputs():
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.05, (WIDTH, WIDTH)).astype(np.float32) for _ in range(LAYERS)]
    return [*weights, random.normal(0, 0.01, (ROWS, WIDTH)).astype(np.float32)]


@pytest.mark.parametrize("weight_sharding", ["", "x"], ids=["replicated", "sharded"])
def test_overlapped_exchanges_give_the_bits_of_one_host(podium, weight_sharding):
    inputs = draw_inputs()
    outputs, events = {}, {}
    for hosts in (1, 2):
        flags = ["--carry", LAYERS, "--steps", 2, "--restart", "--hosts", hosts, "--trace", "trace.json"]
        outputs[hosts] = podium.run(training_step(weight_sharding), inputs, *flags)
        timeline = json.loads((podium.folder / "trace.json").read_text())["traceEvents"]
        events[hosts] = sum(event.get("cat") == "collective" for event in timeline)
    for name, value in outputs[1].items():
        np.testing.assert_array_equal(outputs[2][name], value)
    # An exchange that ran in the background is on the timeline twice: where it started, and where it was awaited.
    assert events[2] > events[1] > 0


@pytest.mark.parametrize("weight_sharding", ["", "x"], ids=["replicated", "sharded"])
def test_each_gradient_leaves_as_it_is_made_and_is_applied_in_that_order(podium, weight_sharding):
    program = training_step(weight_sharding)
    podium.run(program, draw_inputs(), "--carry", LAYERS, "--hosts", 2, "--trace", "trace.json")
    timeline = json.loads((podium.folder / "trace.json").read_text())["traceEvents"]
    work = [event for event in timeline if event.get("cat") in ("kernel", "collective")]
    own = [event for event in work if (event["pid"], event["tid"]) == (work[0]["pid"], work[0]["tid"])]
    order = []
    for event in sorted(own, key=lambda event: event["ts"]):
        kind, line = event["name"].split()[0], int(event["args"]["source"].rpartition(":")[2])
        value = program.splitlines()[line - 1].split()[0]
        if kind in ("all_reduce", "reduce_scatter"):
            order.append("sum")
        elif kind == "subtract" or (kind == "dot_general" and value.startswith("%g")):
            order.append(value)
    # The second time that a sum appears is the wait for it.
    assert " ".join(order) == "%g2 sum %g1 sum %g0 sum sum %new2 sum %new1 sum %new0"


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
@pytest.mark.parametrize("weight_sharding", ["", "x"], ids=["replicated", "sharded"])
def test_so_do_those_between_machines_which_are_never_deferred(podium, weight_sharding):
    program, flags = training_step(weight_sharding), ["--carry", LAYERS, "--steps", 2, "--restart"]
    expected = podium.run(program, draw_inputs(), *flags)
    with Network(podium.folder, 2) as network:
        network.make_keys(podium)
        words = ["run", *podium.write(program, draw_inputs()), "--outputs", "apart", *flags, *network.flags]
        with Job(podium, *words, prefix=network.prefix, environment=network.environment) as job:
            job.finish()
    for name, value in load_tensors(podium.folder / "apart").items():
        np.testing.assert_array_equal(value, expected[name])


def postponing_step(layers=6, width=512, rows=1024, weight_sharding=""):
    """Momentum at a rate that the step works out first, with a loop among the gradients and a loss as a result."""
    weight, batch, scalar = f32(width, width), f32(rows, width), "tensor<f32>"
    body = f"""%rate = stablehlo.multiply %old_rate, %decay : {scalar}
        %rates = stablehlo.broadcast_in_dim %rate, dims = [] : ({scalar}) -> {weight}\n"""
    for k in range(layers):
        body += dot(f"y{k}", f"x{k}", f"w{k}", rows, width, width)
        body += f"%x{k + 1} = stablehlo.tanh %y{k} {BY_ROWS} : {batch}\n"
    body += f"%back{layers} = stablehlo.sine %x{layers} : {batch}\n"
    for k in reversed(range(layers)):
        body += f"""%g{k} = stablehlo.dot_general %x{k}, %back{k + 1}, contracting_dims = [0] x [0]
                : ({batch}, {batch}) -> {weight}
            %through{k} = stablehlo.dot_general %back{k + 1}, %w{k}, contracting_dims = [1] x [1]
                : ({batch}, {weight}) -> {batch}
            %back{k}, %end{k} = stablehlo.while(%value = %through{k}, %factor = %decay) : {batch}, {scalar} cond {{
              %least = stablehlo.constant dense<0.7> : {scalar}
              %more = stablehlo.compare GT, %factor, %least : ({scalar}, {scalar}) -> tensor<i1>
              stablehlo.return %more : tensor<i1>
            }} do {{
              %bent = stablehlo.sine %value : {batch}
              %less = stablehlo.multiply %factor, %factor : {scalar}
              stablehlo.return %bent, %less : {batch}, {scalar}
            }}\n"""
    for k in range(layers):
        body += f"""%new_m{k} = stablehlo.add %m{k}, %g{k} : {weight}
            %change{k} = stablehlo.multiply %new_m{k}, %rates : {weight}
            %new_w{k} = stablehlo.subtract %w{k}, %change{k} : {weight}\n"""
    state = [f"{letter}{k}" for letter in "wm" for k in range(layers)]
    whole = weight + on(weight_sharding, "")
    program = f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
      sdy.mesh @mesh = <["x"=4]>
      func.func @main({"".join(f"%{name}: {whole}, " for name in state)}%old_rate: {scalar}, %decay: {scalar},
                      %x0: {batch}{on("x", "")}) -> ({f"{whole}, " * len(state)}{scalar}, {batch}) {{
        {body}
        return {"".join(f"%new_{name}, " for name in state)}%rate, %x{layers}
            : {f"{weight}, " * len(state)}{scalar}, {batch}
      }}
    }}"""
    random = np.random.default_rng(0)
    inputs = [random.normal(0, 0.05, (width, width)).astype(np.float32) for _ in state]
    inputs += [np.float32(0.001), np.float32(0.9), random.normal(0, 0.3, (rows, width)).astype(np.float32)]
    return program, inputs, len(state) + 1


def kernels_by_step(trace, program):
    """What the first core computed and gathered, from the start of each forward pass to that of the next."""
    events = json.loads(trace.read_text())["traceEvents"]
    work = [event for event in events if event.get("cat") == "kernel" or event["name"].startswith("all_gather")]
    own = [event for event in work if (event["pid"], event["tid"]) == (work[0]["pid"], work[0]["tid"])]
    steps = []
    for event in sorted(own, key=lambda event: event["ts"]):
        value = program.splitlines()[int(event["args"]["source"].rpartition(":")[2]) - 1].split()[0]
        value = value if event["cat"] == "kernel" else f"gather {value}"
        steps += [[]] * (value == "%y0")
        if steps:
            steps[-1].append(value)
    return steps


def updates_in_forward_pass(step):
    return [value for value in step[: step.index("%y5")] if value.startswith("%new_")]


def steps_together_and_apart(podium, program, inputs, carry):
    """Checks that one host and two machines give the same bits, and returns the steps of each."""
    flags = ["--carry", carry, "--steps", 3, "--restart", "--trace", "trace.json"]
    expected = podium.run(program, inputs, *flags)
    together = kernels_by_step(podium.folder / "trace.json", program)
    with Network(podium.folder, 2) as network:
        network.make_keys(podium)
        words = ["run", *podium.write(program, inputs), "--outputs", "apart", *flags, *network.flags]
        with Job(podium, *words, prefix=network.prefix, environment=network.environment) as job:
            job.finish()
    for name, value in load_tensors(podium.folder / "apart").items():
        np.testing.assert_array_equal(value, expected[name])
    return together, kernels_by_step(podium.folder / "trace.json", program)


def products_after_the_last_gradient(step):
    return [value for value in step[step.index("%g0") + 1 :] if value.startswith("%g")]


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
def test_between_machines_some_gradients_are_made_last_and_travel_during_the_next_forward_pass(podium):
    together, apart = steps_together_and_apart(podium, *postponing_step(layers=8))
    for find in updates_in_forward_pass, products_after_the_last_gradient:
        assert not any(map(find, together))
        assert any(map(find, apart))


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
def test_weights_that_are_all_converted_first_are_postponed_too(podium):
    program, inputs, carry = postponing_step()
    weight, wide = f32(512, 512), "tensor<512x512xf64>"
    conversions = "".join(
        f"""%wide{k} = stablehlo.convert %w{k} : ({weight}) -> {wide}
            %rounded{k} = stablehlo.round_nearest_even %wide{k} : {wide}
            %used{k} = stablehlo.convert %rounded{k} : ({wide}) -> {weight}\n"""
        for k in range(6)
    )
    program = re.sub(r"(dot_general %\w+, )%w", r"\1%used", program).replace("%rate = ", conversions + "%rate = ")
    inputs[:6] = [12 * weight for weight in inputs[:6]]
    assert any(map(updates_in_forward_pass, steps_together_and_apart(podium, program, inputs, carry)[1]))


def gathers_in_backward_pass(step):
    return [value for value in step[step.index("%g11") : step.index("%g0")] if value.startswith("gather")]


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
def test_between_machines_the_last_sharded_weights_are_gathered_during_the_backward_pass_before(podium):
    apart = steps_together_and_apart(podium, *postponing_step(layers=12, width=160, rows=2048, weight_sharding="x"))[1]
    assert "gather %y11" in gathers_in_backward_pass(apart[1])
    assert not gathers_in_backward_pass(apart[-1])


@pytest.mark.skipif(not Network.is_possible(), reason="network namespaces cannot be made here")
def test_postponed_updates_survive_a_kill_and_are_in_the_checkpoint_of_a_stop(podium):
    program, inputs, carry = postponing_step()
    words = ["run", *podium.write(program, inputs), "--carry", carry, "--checkpoint-every", 0.3]
    with Network(podium.folder, 2) as network:
        network.make_keys(podium)
        apart = [*words, "--outputs", "apart", "--steps", 10**6, *network.flags]
        with Job(podium, *apart, prefix=network.prefix, environment=network.environment) as job:
            job.wait_for("wrote the checkpoint")
            job.send(job.worker(1), signal.SIGKILL)
            job.wait_for("host 1 has joined", 2)
            job.wait_for("wrote the checkpoint", job.output().count("wrote the checkpoint") + 1)
            job.process.terminate()
            step = int(re.search(r"resumes at step (\d+)", job.finish(75))[1])
    podium(*words, "--outputs", "apart", "--steps", step + 1, "--report", "report")
    assert json.loads((podium.folder / "report").read_text())["steps"] == 1
    podium(*words, "--outputs", "alone", "--steps", step + 1)
    np.testing.assert_equal(load_tensors(podium.folder / "apart"), load_tensors(podium.folder / "alone"))


def scanned_layers(count):
    stack, index = f32(count, WIDTH, WIDTH), "tensor<i32>"
    return f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
      sdy.mesh @mesh = <["x"=4]>
      func.func @main(%stack: {stack}{on("", "x", "")}, %x0: {BATCH}{on("x", "")}) -> {BATCH} {{
        %zero = stablehlo.constant dense<0> : {index}
        %one = stablehlo.constant dense<1> : {index}
        %count = stablehlo.constant dense<{count}> : {index}
        %end, %out = stablehlo.while(%trip = %zero, %x = %x0) : {index}, {BATCH} cond {{
          %more = stablehlo.compare LT, %trip, %count : ({index}, {index}) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %next = stablehlo.add %trip, %one : {index}
          %back = stablehlo.subtract %count, %next : {index}
          %row = stablehlo.dynamic_slice %stack, %back, %zero, %zero, sizes = [1, {WIDTH}, {WIDTH}]
              : ({stack}, {index}, {index}, {index}) -> {f32(1, WIDTH, WIDTH)}
          %w = stablehlo.reshape %row : ({f32(1, WIDTH, WIDTH)}) -> {WEIGHT}
          {dot("y", "x", "w", ROWS, WIDTH, WIDTH)}
          %bent = stablehlo.tanh %y {BY_ROWS} : {BATCH}
          stablehlo.return %next, %bent : {index}, {BATCH}
        }}
        return %out : {BATCH}
      }}
    }}"""


def test_a_scan_gathers_each_layer_while_the_one_before_computes(podium):
    *weights, x = draw_inputs()
    inputs, program = [np.stack(weights), x], scanned_layers(LAYERS)
    alone = podium.run(program, inputs)["result0"]
    for weight in reversed(weights):
        x = np.tanh(x @ weight)
    np.testing.assert_allclose(alone, x, atol=1e-6)
    np.testing.assert_array_equal(podium.run(program, inputs, "--hosts", 2, "--trace", "trace.json")["result0"], alone)
    timeline = json.loads((podium.folder / "trace.json").read_text())["traceEvents"]
    work = [event for event in timeline if event["name"].startswith(("all_gather", "dot_general"))]
    own = [event for event in work if (event["pid"], event["tid"]) == (work[0]["pid"], work[0]["tid"])]
    order = "".join(event["name"][0] for event in sorted(own, key=lambda event: event["ts"]))
    # On each trip a gather starts, the product runs, and the gather is awaited.
    assert re.fullmatch(f"a+(ad+a+){{{LAYERS}}}", order), order
