"""Real agents on a bucket, with the test in the train step's place."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import psutil

from support import store_bundle, store_code
from support.runs import write_files
from tpuline.cloud.storage import bundle
from tpuline.cloud.storage.folder import FolderBucket
from tpuline.job import layout
from tpuline.job.base import digest
from tpuline.job.documents.node import Assignment, Heartbeat
from tpuline.job.documents.plan import Plan
from tpuline.job.schema import Job
from tpuline.trainer.node.log import TIME

NODE = "node-a"
PATIENCE_SECONDS = 400


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def store_plan(bucket, folder, files=None, tpuline=None, **sections):
    """A plan whose code is that folder, with these files added. Returns its digest, and the plan."""
    write_files(folder, files or {})
    plan = Plan(
        job=Job.model_validate({"name": "test"} | sections),
        tpuline=store_bundle(bucket, tpuline or bundle.pack_tpuline()),
        code=store_code(bucket, folder),
    )
    name = digest(plan.model_dump_json())
    bucket.save(layout.plan(name), plan)
    return name, plan


class Node:
    def __init__(self, folder, hosts, bucket):
        self.folder, self.hosts = folder, hosts
        self.bucket = bucket or FolderBucket(folder / "bucket")
        self.agents, self.mark = [], uuid.uuid4().hex

    def boot(self, stand_in=0, enter=(), **variables):
        """`enter` comes before the agent's command."""
        for worker in range(self.hosts):
            command = [sys.executable, "-P", "-m", "tpuline.trainer.agent", "--bucket", self.bucket.url, "--node", NODE]
            command += ["--work", self.folder / f"host-{worker}", "--worker", str(worker)]
            command += ["--hosts", ",".join(["127.0.0.1"] * self.hosts)]
            command += [] if stand_in is None else ["--stand-in", str(stand_in)]
            self.agents.append(
                subprocess.Popen([*enter, *command], env=os.environ | variables | {"TEST_NODE": self.mark})
            )

    def assign(self, plan, run="run-1", dataset=None):
        self.assignment = Assignment(id=uuid.uuid4().hex, run=run, plan=plan, dataset=dataset)
        self.request(None)

    def assign_script(self, run, files=None, **script):
        self.assign(store_plan(self.bucket, self.folder / uuid.uuid4().hex, files, script={"run": run} | script)[0])

    def request(self, request):
        self.bucket.save(layout.assignment(NODE), self.assignment.model_copy(update={"request": request}))

    def heartbeat(self, worker=0):
        return self.bucket.find(layout.heartbeat(NODE, worker), Heartbeat)

    def wait_for(self, condition=lambda progress: progress.ended, worker=0):
        """The first progress of the current assignment that meets the condition."""

        def met():
            assert self.agents[worker - self.hosts].poll() is None
            beat = self.heartbeat(worker)
            if beat and beat.assignment == self.assignment.id:
                assert condition(beat.progress) or not beat.progress.ended, self.log()
                return condition(beat.progress) and beat.progress
            return None

        return until(met)

    def log(self):
        parts = self.bucket.entries(layout.logs(self.assignment.run))
        return TIME.sub("", "".join(self.bucket.read(part.key).decode() for part in parts))

    def output(self, name):
        return self.bucket.read(f"{layout.output(self.assignment.run)}/{name}")

    def processes(self):
        """All that the agents started, however detached, and the agents themselves."""
        everything = psutil.process_iter(["environ"])
        return [found for found in everything if (found.info["environ"] or {}).get("TEST_NODE") == self.mark]

    def pull_the_plug(self):
        for agent in self.agents:
            agent.kill()
            agent.wait()
        until(lambda: not self.processes())


@contextmanager
def running_node(folder, hosts=1, bucket=None, **options):
    node = Node(folder, hosts, bucket)
    try:
        node.boot(**options)
        yield node
    finally:
        node.pull_the_plug()
