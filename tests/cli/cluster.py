"""Runs podium on real worker processes under mpirun, and does things to them while it runs."""

import contextlib
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import numpy as np
from harness import BINARY

DEADLINE_S = 120
MARK = "PODIUM_TEST_JOB"


def chaos(cores=4, width=64):
    """A program and its inputs, to run with `--carry 2`. One step more or less, or one wrong bit, changes it all."""
    whole, part = f"tensor<{cores}x{width}xf32>", f"tensor<1x{width}xf32>"
    rows = '<@mesh, [{"x"}, {}]>'
    program = f"""
module attributes {{mhlo.num_partitions = {cores} : i32, mhlo.num_replicas = 1 : i32}} {{
  sdy.mesh @mesh = <["x"={cores}]>
  func.func @main(%state: {whole} {{sdy.sharding = #sdy.sharding{rows}}}, %count: tensor<i32>,
                  %push: {whole} {{sdy.sharding = #sdy.sharding{rows}}}) -> ({whole}, tensor<i32>) {{
    %next = sdy.manual_computation(%state, %push) in_shardings=[{rows}, {rows}] out_shardings=[{rows}]
        manual_axes={{"x"}} (%own: {part}, %own_push: {part}) {{
      %sum = "stablehlo.all_reduce"(%own) <{{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
          replica_groups = dense<[{list(range(cores))}]> : tensor<1x{cores}xi64>, use_global_device_ids}}> ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }}) : ({part}) -> {part}
      %pushed = stablehlo.multiply %own, %own_push : {part}
      %angle = stablehlo.add %sum, %pushed : {part}
      %sine = stablehlo.sine %angle : {part}
      sdy.return %sine : {part}
    }} : ({whole}, {whole}) -> {whole}
    %one = stablehlo.constant dense<1> : tensor<i32>
    %counted = stablehlo.add %count, %one : tensor<i32>
    return %next, %counted : {whole}, tensor<i32>
  }}
}}"""
    random = np.random.default_rng(0)
    state, push = random.uniform(-1, 1, (cores, width)), random.uniform(5, 9, (cores, width))
    return program, [state.astype("float32"), np.int32(0), push.astype("float32")]


def negation(shapes):
    """A program that negates each of its arguments, whose columns are split between two cores, and its inputs."""
    types = [f"tensor<{rows}x{columns}xi32>" for rows, columns in shapes]
    split = [f'{each} {{sdy.sharding = #sdy.sharding<@mesh, [{{}}, {{"x"}}]>}}' for each in types]
    program = f"""module attributes {{mhlo.num_partitions = 2 : i32}} {{
      sdy.mesh @mesh = <["x"=2]>
      func.func @main({", ".join(f"%a{k}: {each}" for k, each in enumerate(split))}) -> ({", ".join(split)}) {{
        {" ".join(f"%b{k} = stablehlo.negate %a{k} : {each}" for k, each in enumerate(types))}
        return {", ".join(f"%b{k}" for k in range(len(types)))} : {", ".join(types)}
      }}
    }}"""
    random = np.random.default_rng(0)
    return program, [random.integers(1, 1 << 30, shape, "int32") for shape in shapes]


def wait_until(condition, what, deadline_s=DEADLINE_S):
    end = time.monotonic() + deadline_s
    while not (found := condition()):
        assert time.monotonic() < end, f"waited {deadline_s} s for {what() if callable(what) else what}"
        time.sleep(0.02)
    return found


class Job:
    """A podium command in the background. Every process that it starts inherits a mark, by which it is found."""

    def __init__(self, podium, *arguments, prefix=(), environment=None):
        self.mark = uuid.uuid4().hex
        self.log = podium.folder / f"{self.mark}.log"
        environment = podium.environment | {MARK: self.mark, "PODIUM_DEBUG": "1"} | (environment or {})
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, BINARY, *map(str, arguments)],
                cwd=podium.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            self.send(pid, signal.SIGKILL)
        self.process.wait()

    @staticmethod
    def send(pid, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def output(self):
        return self.log.read_text()

    def wait_for(self, text, count=1):
        wait_until(lambda: self.output().count(text) >= count or self.process.poll() is not None, self.output)
        assert self.output().count(text) >= count, self.output()

    def processes(self):
        """The command line and environment of each living process, by id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                settings = (folder / "environ").read_text(errors="replace").split("\0")
                if f"{MARK}={self.mark}" in settings:
                    words = (folder / "cmdline").read_text(errors="replace").split("\0")
                    found[int(folder.name)] = words, dict(item.split("=", 1) for item in settings if "=" in item)
        return found

    def worker(self, host):
        """The process of a host, if it has one now."""
        for pid, (words, settings) in self.processes().items():
            if words[1:2] == ["rank"] and settings.get("OMPI_COMM_WORLD_RANK") == str(host):
                with contextlib.suppress(ProcessLookupError):
                    if os.getpgid(pid) == pid:  # A child that it is starting looks the same for a moment.
                        return pid
        return None

    def keepers(self, machine=None):
        """The processes that hold snapshots: all of them, or those on a machine of a `Network`."""
        return [
            pid
            for pid, (words, settings) in self.processes().items()
            if words[1:2] == ["keeper"] and (machine is None or f"/{machine}/" in settings["XDG_CONFIG_HOME"])
        ]

    def describe_survivors(self):
        lines = [f"{pid}: {' '.join(words)[:200]}" for pid, (words, _) in self.processes().items()]
        return "\n".join(["these to end:", *lines, self.output()])

    def finish(self, status=0, linger_s=20):
        """Waits for the command, and requires that nothing it started outlives it by more than `linger_s`."""
        wait_until(lambda: self.process.poll() is not None, self.output)
        assert self.process.returncode == status, self.output()
        wait_until(lambda: not self.processes(), self.describe_survivors, linger_s)
        assert "Sanitizer" not in self.output(), self.output()
        return self.output()


class Network:
    """Machines on a bridge, each with a network namespace and a host name of its own. Nothing else can be reached."""

    HEAD = "10.77.0.254"

    @staticmethod
    def is_possible():
        trial = ["unshare", "--net", "--uts", "ip", "link", "add", "trial", "type", "bridge"]
        return subprocess.run(trial, capture_output=True).returncode == 0

    def __init__(self, folder, machine_count, cpus=None):
        """`cpus` may list the CPUs of each machine."""
        self.folder = folder
        self.holders = []
        self.names = [f"10.77.0.{number + 1}" for number in range(machine_count)]
        self.prefix = self.add_namespace("head")
        self.configure(self.prefix, f"link add bridge type bridge; address add {self.HEAD}/24 dev bridge")
        self.configure(self.prefix, "link set bridge up")
        cases, self.prefixes = "", []
        login = f'env -i PATH=/usr/bin:/bin HOME="{folder}" {MARK}="${MARK}"'  # ssh passes no variable on.
        for number, name in enumerate(self.names):
            enter = self.add_namespace(f"machine{number}")
            enter += ["taskset", "--cpu-list", ",".join(map(str, cpus[number]))] if cpus else []
            self.prefixes.append(enter)
            self.configure(self.prefix, f"link add port{number} type veth peer name wire netns {self.holders[-1].pid}")
            self.configure(self.prefix, f"link set port{number} master bridge up")
            self.configure(enter, f"address add {name}/24 dev wire; link set wire up")
            home = f"XDG_CACHE_HOME='{folder}/{name}/cache' XDG_CONFIG_HOME='{folder}/{name}/config'"
            cases += f'{name}) shift; exec setsid --wait {login} {home} {" ".join(enter)} sh -c "$*" ;;\n'
        # This stands in for ssh, which fails on a machine that is gone, and whose death kills nothing there.
        agent = folder / "enter"
        agent.write_text(f'#!/bin/sh\n[ ! -e "{folder}/$1.gone" ] || exit 255\ncase $1 in\n{cases}esac\n')
        agent.chmod(0o755)
        self.environment = {"OMPI_MCA_plm_rsh_agent": str(agent)}
        self.flags = ["--host", ",".join(self.names), "--listen", self.HEAD]

    def add_namespace(self, name):
        script = f"hostname {name} && ip link set lo up && echo && read line"
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.holders.append(holder)
        assert holder.stdout.readline()
        return ["nsenter", "--net", "--uts", "--target", str(holder.pid)]

    @staticmethod
    def configure(prefix, commands):
        subprocess.run([*prefix, "ip", "-batch", "-"], input=commands.replace("; ", "\n"), text=True, check=True)

    def cut(self, machine):
        """Drops the machine's packets, with no error to either side."""
        (self.folder / f"{self.names[machine]}.gone").touch()
        self.configure(self.prefix, f"link set port{machine} nomaster")

    def destroy(self, job, *machines):
        """Kills the machines' workers and keepers, as if they had lost power but their connections were reset."""
        names = [self.names[machine] for machine in machines]
        for name in names:
            (self.folder / f"{name}.gone").touch()
        for pid, (words, settings) in sorted(job.processes().items(), key=lambda item: item[1][0][1:2]):
            if words[1:2] in (["keeper"], ["rank"]) and Path(settings["XDG_CONFIG_HOME"]).parent.name in names:
                job.send(pid, signal.SIGKILL)

    def make_keys(self, podium):
        """Gives each machine a key of its own, and lists it with the head's. Returns the head's list."""
        podium.environment["XDG_CONFIG_HOME"] = str(self.folder / "config")
        head_key = podium("keygen").stdout
        head_list = self.folder / "config/podium/authorized_keys"
        for name in self.names:
            keys = self.folder / name / "config/podium"
            with head_list.open("a") as listed:
                listed.write(podium("keygen", "--keys", keys).stdout)
            (keys / "authorized_keys").write_text(head_key)
        return head_list

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for holder in self.holders:
            holder.communicate()
