"""A simulated Google Cloud and clock, on which the product's own controller runs for hours in milliseconds.

It replaces only what lies outside the controller: the APIs, the bucket's storage, the nodes and time. It keeps its
own books, so that a promise is judged by what happened, and not by the receipt.
"""

import heapq
import itertools
import json
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from types import SimpleNamespace

from tpuline.cloud.catalog.accelerators import ZONES, accelerator
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.clock import Clock
from tpuline.cloud.emulator.names import id_of, is_queued, node_of, zone_of
from tpuline.cloud.nodes import ApiError, Asleep, Busy, Exists, Missing, Node, NodeRef, State, WrongState
from tpuline.cloud.providers import PROVIDERS, compute, open_provider, tpu_api
from tpuline.cloud.storage.bucket import Bucket, Conflict
from tpuline.components.release.step import clear
from tpuline.components.run import Run
from tpuline.components.train.step import Controller
from tpuline.job import layout
from tpuline.job.documents.deployment import DeclaredNode, Deployment
from tpuline.job.documents.plan import Plan
from tpuline.job.documents.record import Record
from tpuline.job.errors import TpulineError
from tpuline.job.schema import Job
from tpuline.job.tpu import Tpu
from tpuline.job.training import Train

START = 1_800_000_000.0
NEVER = math.inf
QUEUE_BACKOFF = (5, 20)
"""As the Pulumi program sets the queue."""
QUOTA = "Quota 'TPUV5sLitepodPerProjectPerZoneForTPUAPI' exhausted. Limit 1 in zone {}"
INSTANCE_QUOTA = "Quota 'INSTANCES' exceeded. Limit: 1.0 in region R. (QUOTA_EXCEEDED)"
POOL_EXHAUSTED = "The zone does not have enough resources available. (ZONE_RESOURCE_POOL_EXHAUSTED)"
STATUSES = {
    **{"WAITING_FOR_RESOURCES": "PENDING", "CREATING": "STAGING", "PROVISIONING": "STAGING", "READY": "RUNNING"},
    **{"PREEMPTED": "STOPPING", "DELETING": "STOPPING"},
}
"""How Compute Engine shows a machine's state, where it has other words."""
DECLARED = DeclaredNode(id="tl-sim-mine", zone="us-west4-a", tpu=Tpu(spot=True))
DEPLOYMENT = Deployment(
    **dict.fromkeys(("stack", "project", "region", "bucket", "queue", "network"), "sim"),
    **{f"{role}_account": f"{role}@sim.invalid" for role in ("pipeline", "node", "deadline")},
    subnetworks={region_of(zone): "sim" for zone in ZONES},
    nodes={"mine": DECLARED},
    compute=True,
)
REAL = {api: open_provider(api, DEPLOYMENT) for api in PROVIDERS}
"""For what a provider knows without a call."""


def path(ref):
    return REAL[ref.provider].path(ref)


def api_in(name):
    return "compute" if "/instances/" in name else "tpu"


@dataclass
class Weather:
    """What the cloud does to a run. Times are in seconds, and a step takes one."""

    steps: int = 600
    checkpoint_seconds: float = Train().checkpoint_seconds
    provisioning: float = 90
    booting: float = 60
    compiling: float = 30
    uploading: float = 10
    deleting: float = 30
    poll: float | None = 5
    """A fixed pause, to save time; or None for the real clock's, which begin far shorter."""
    mean_life: float = NEVER
    """Of a spot node, from the moment that it is ordered."""
    fates: list = field(default_factory=list)
    """For each node in turn: None, or (seconds after it is ready, a state, "hang", "mute", "crash" or "no boot")."""
    stockouts: dict = field(default_factory=dict)
    """For how long each zone has no spot or Flex-start capacity."""
    stockout_message: str = "There is no more capacity in the zone"
    quota: float = NEVER
    busy: float = 0
    """The chance that a call meets a 429 or a 503."""
    lost_replies: float = 0
    outage: tuple = (0, 0)
    """From when until when the TPU and Cloud Tasks APIs answer nobody."""
    denied: tuple = ()
    """Calls that meet a 403."""
    deadlines: bool = True
    """Whether Cloud Tasks fires what is due."""
    waking: float = 0
    """For how long the queue, after a month of rest, is not found."""
    time_limits: bool = True
    """Whether Google keeps a machine's own time limit."""


class Killed(BaseException):
    """The controller's process is gone. Whatever its handlers try to do raises this again."""


@dataclass(eq=False)
class Machine:
    name: str
    """For a queued request, the request's."""
    type: str
    spot: bool
    labels: dict
    state: str
    fate: tuple | None = None
    flex: bool = False
    limit: float = NEVER
    operation: str = ""
    """The one that creates an instance."""
    ready_at: float = NEVER
    work: "Work | None" = None
    spared_at: float = NEVER
    """When an outage first kept a deadline from ending it."""
    spells: list = field(default_factory=list)
    """[from, until] for each time that it was READY, which is when it bills."""
    payers: list = field(default_factory=list)
    """(from when, run): a run takes a node over by making a deadline for it."""

    @property
    def hourly(self):
        return accelerator(self.type).hourly(zone_of(self.name), self.spot, self.flex)


@dataclass
class Work:
    id: str
    run: str
    heard: float
    first_step: int
    begins: float
    ends: float
    """When it takes its last step."""
    saves: bool
    """Whether it then takes a checkpoint."""
    dies: float = NEVER


def api(method):
    """A call over the network: it takes time, and it or its reply may be lost."""

    @wraps(method)
    def call(self, *arguments):
        self.touch()
        weather, draw = self.weather, self.random.random()
        self.advance(0.2)
        if method.__name__ in weather.denied:
            raise ApiError(f"Permission for {method.__name__} denied")
        if draw < weather.busy or self.is_down():
            raise Busy("429 or 503")
        reply = method(self, *arguments)
        if draw < weather.busy + weather.lost_replies:
            self.advance(15)
            raise Busy("The call timed out.")
        self.touch()
        return reply

    return call


class Provider:
    """The product's provider, with the cloud in place of its calls."""

    def __init__(self, cloud, api):
        self.api, self.cloud = api, cloud
        self.create, self.result, self.get = cloud.create, cloud.result, cloud.get
        self.delete, self.start, self.stop = cloud.delete, cloud.start, cloud.stop

    def listing(self, zone):
        return self.cloud.listing(zone, self.api)

    def __getattr__(self, name):
        return getattr(REAL[self.api], name)


class Process(threading.local):
    """A controller's own state. Those that race have a thread each."""

    run, calls, strike_at, strike = "run", 0, NEVER, Killed


class Cloud(Clock):
    """To the controller it is both the APIs and the clock."""

    deployment = DEPLOYMENT

    def __init__(self, weather, seed=0):
        self.weather, self.random, self.time = weather, random.Random(seed), START
        self.events, self.serial = [], itertools.count()
        self.machines, self.history, self.operations, self.due = {}, [], {}, {}
        self.requests = {}
        self.works, self.fates, self.stacks_asked = [], iter(weather.fates), 0
        self.process, self.racing, self.shared_nodes = Process(), False, []
        self.bucket = Store(self)
        self.queue = SimpleNamespace(add=self.create_task, delete=self.delete_task, due_times=self.tasks)

    def provider(self, api):
        return Provider(self, api)

    # Time.

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.touch()
        self.advance(seconds)

    def pause(self, since, at_most=NEVER):
        if self.weather.poll:
            self.sleep(self.weather.poll)
        else:
            super().pause(since, at_most)

    def advance(self, seconds):
        if self.racing:
            self.later(seconds, lambda: self._resume(turn))
            (turn := threading.Lock()).acquire()
            self.paused.release()
            turn.acquire()
            return
        until = self.time + seconds
        while self.events and self.events[0][0] <= until:
            self.time, _, happen = heapq.heappop(self.events)
            happen()
        self.time = until

    def race(self, *starts):
        """Run each (delay, function) as a process of its own. One runs at a time, until it waits or makes a call."""
        self.racing, self.paused, left = True, threading.Lock(), list(starts)
        self.paused.acquire()

        def live(start, turn):
            turn.acquire()
            try:
                start[1]()
            finally:
                left.remove(start)
                self.paused.release()

        with ThreadPoolExecutor(len(starts)) as threads:
            lives = []
            for start in starts:
                (turn := threading.Lock()).acquire()
                lives.append(threads.submit(live, start, turn))
                self.later(start[0], partial(self._resume, turn))
            while left:
                self.time, _, happen = heapq.heappop(self.events)
                happen()
        self.racing = False
        for life in lives:
            life.result()

    def _resume(self, turn):
        turn.release()
        self.paused.acquire()

    def later(self, seconds, happen):
        heapq.heappush(self.events, (self.time + max(seconds, 0), next(self.serial), happen))

    def touch(self):
        """Whatever the controller does to the world, and the moment just after, is a place to stop it."""
        process = self.process
        process.calls += 1
        if process.calls >= process.strike_at:
            if process.strike is not Killed:
                process.strike_at = NEVER
            raise process.strike

    def is_down(self):
        return self.weather.outage[0] <= self.time - START < self.weather.outage[1]

    # The TPU API and Compute Engine.

    @api
    def create(self, order):
        name = path(order.ref)
        if order.ref.provider == "compute":
            return self.requests.get(name) or self._insert(name, order)
        if name in self.machines:
            raise Exists(name)
        zone, operation = zone_of(name), self._operation()
        wait = START + self.weather.stockouts.get(zone, 0) - self.time if order.tier else 0
        if len(self.machines) >= self.weather.quota:
            if is_queued(name):
                raise ApiError(QUOTA.format(zone))
            self.operations[operation] = QUOTA.format(zone)
            return operation
        machine = self.add(name, "CREATING", order.type, order.interruptible, order.labels)
        if order.tier == "flex":
            machine.flex, machine.limit = True, order.time_limit
        if is_queued(name):
            # Late capacity is granted even after the request's own time limit.
            machine.state, self.operations[operation] = "WAITING_FOR_RESOURCES", ""
            self._move(machine, wait, "PROVISIONING", lambda: self._bring_up(machine, self._operation()))
        elif wait > 0:
            fail = {operation: self.weather.stockout_message}
            self._move(machine, self.weather.provisioning / 2, None, lambda: self.operations.update(fail))
        else:
            self._bring_up(machine, operation)
        return operation

    def _insert(self, name, order):
        """A request is known by its id, so a second one gets the first's operation."""
        operation = self.requests[name] = self._operation()
        flex, over_quota = order.tier == "flex", len(self.machines) >= self.weather.quota
        wait = START + self.weather.stockouts.get(zone_of(name), 0) - self.time if order.tier else 0
        if over_quota and not flex:
            self.operations[operation] = INSTANCE_QUOTA
            return operation
        machine = self.add(name, "CREATING", order.type, order.interruptible, order.labels)
        machine.flex, machine.limit, machine.operation = flex, order.time_limit, operation
        valid = max(order.queue_seconds, 90)

        def fail(message):
            return lambda: self.operations.update({operation: message})

        if flex:
            machine.state = "WAITING_FOR_RESOURCES"
            if over_quota or wait > valid:
                self._move(machine, valid, None, fail("The request has expired."))
            else:
                self._move(machine, wait, "PROVISIONING", lambda: self._bring_up(machine, operation))
        elif wait > 0:
            self._move(machine, self.weather.provisioning / 2, None, fail(POOL_EXHAUSTED))
        else:
            self._bring_up(machine, operation)
        return operation

    @api
    def result(self, operation):
        return self.operations[operation]

    @api
    def get(self, ref):
        return self._view(path(ref))

    @api
    def listing(self, zone, provider):
        held = [name for name in self.machines if zone in ("-", zone_of(name)) and provider == api_in(name)]
        names = {name for known in held for name in (known, node_of(known))}
        return list(filter(None, map(self._view, sorted(names))))

    @api
    def delete(self, ref):
        self.end(path(ref), stop=False)

    @api
    def stop(self, ref):
        self.end(path(ref), stop=True)

    @api
    def start(self, ref):
        if (machine := self.machines[path(ref)]).state != "STOPPED":
            raise WrongState(machine.state)
        machine.state = "STARTING"
        self._bring_up(machine, operation := self._operation())
        return operation

    def add(self, name, state, kind="v5litepod-1", spot=True, labels=None):
        self.machines[name] = machine = Machine(name, kind, spot, labels or {}, state)
        machine.payers.append((self.time, self.process.run))
        self.history.append(machine)
        return machine

    def declare(self, state="READY"):
        name = path(NodeRef("tpu", DECLARED.zone, DECLARED.id))
        machine = self.add(name, state, labels={"tpuline-stack": "sim", "tpuline-declared": "mine"})
        if state == "READY":
            self._bring_up(machine, self._operation(), seconds=0)
            self.advance(0)
        return machine

    def _operation(self):
        self.operations[name := f"operation-{next(self.serial)}"] = None
        return name

    def _view(self, name):
        machine = self.machines.get(name) or self.machines.get(name.replace("/nodes/", "/queuedResources/"))
        if machine is None:
            return None
        status = machine.state
        if api_in(name) == "compute":
            status = STATUSES.get(status, status)
            state, status = compute.STATES.get(status, (State.IMPAIRED, status))
        else:
            if is_queued(name):
                status = {"READY": "ACTIVE", "PREEMPTED": "SUSPENDED"}.get(status, status)
            elif is_queued(machine.name) and status in ("WAITING_FOR_RESOURCES", "PREEMPTED"):
                return None
            state = tpu_api.STATES.get(status, State.IMPAIRED)
        return Node(REAL[api_in(name)].parse(name), state, name, status, machine.type, machine.spot, machine.labels)

    def _bring_up(self, machine, operation, seconds=None):
        seconds = self.weather.provisioning if seconds is None else seconds
        machine.fate = next(self.fates, None)
        if not machine.fate and machine.spot and self.weather.mean_life < NEVER:
            machine.fate = (self.random.expovariate(1 / self.weather.mean_life) - seconds, "PREEMPTED")
        after, fate = machine.fate or (NEVER, "")
        error = "That is not supported while in state PREEMPTED" if after < 0 else ""
        if error:
            self._move(machine, seconds + after, fate)
        else:
            self._move(machine, seconds, "READY", lambda: fate.isupper() and self._move(machine, after, fate))
        self.later(seconds, lambda: self.operations.update({operation: error}))

    def _move(self, machine, seconds, state, then=lambda: None):
        """Change the state later, unless something else has changed it by then."""
        before = (machine.state, len(machine.spells))

        def happen():
            if (machine.state, len(machine.spells)) == before:
                self._enter(machine, state)
                then()

        self.later(seconds, happen)

    def _enter(self, machine, state):
        if machine.state == "READY" and machine.spells:
            machine.spells[-1][1] = self.time
            if last_words := self.heartbeat(id_of(machine.name)):
                self.bucket.objects[layout.heartbeat(id_of(machine.name), 0)] = last_words
            self._end_work(machine)
        if state == "READY":
            machine.ready_at = self.time
            machine.spells.append([self.time, NEVER])
            if machine.limit < NEVER and self.weather.time_limits:
                self.later(machine.limit + self.random.uniform(0, 30), lambda: self._expire(machine))
        machine.state = state
        if state == "PREEMPTED" and api_in(machine.name) == "compute":
            self._move(machine, 30, None)
        if state is None:
            del self.machines[machine.name]

    def _expire(self, machine):
        """An instance goes. A queued request loses its node, and stays."""
        if machine.state not in (None, "DELETING", "PREEMPTED"):
            self._enter(machine, "PREEMPTED")

    def end(self, name, stop):
        if not (machine := self.machines.get(name)):
            raise Missing(name)
        if api_in(name) == "compute" and machine.state in ("DELETING", "PREEMPTED"):
            raise WrongState("The resource is not ready")
        if machine.operation and machine.state == "WAITING_FOR_RESOURCES":
            self.operations[machine.operation] = "The instance was deleted."
        if machine.state in ("CREATING", "PROVISIONING", "STARTING") or (stop and machine.state != "READY"):
            raise WrongState(f"That is not supported when state is {machine.state}")
        if machine.state != "DELETING":
            self._enter(machine, "STOPPING" if stop else "DELETING")
            self._move(machine, self.weather.deleting, "STOPPED" if stop else None)

    # Cloud Tasks.

    @api
    def create_task(self, task, due, method, url, retry_seconds):
        self._find_queue()
        name, stop = url[url.index("projects/") :].removesuffix("?force=true").removesuffix(":stop"), method == "POST"

        def fire(backoff=QUEUE_BACKOFF[0]):
            if task not in self.due:
                return
            try:
                if self.is_down():
                    if machine := self.machines.get(name):
                        machine.spared_at = min(machine.spared_at, self.time)
                    raise Busy
                self.end(name, stop)
                del self.due[task]
            except ApiError:
                self.due[task] = 0
                # Retries that can never find a node are cut short only to save time.
                if self.time < due + (retry_seconds or (86400 if name in self.machines else 60)):
                    self.later(backoff, lambda: fire(min(2 * backoff, QUEUE_BACKOFF[1])))
                else:
                    del self.due[task]

        self.due[task] = due
        if (machine := self.machines.get(name)) and machine.payers[-1][1] != self.process.run:
            machine.payers.append((self.time, self.process.run))
        if self.weather.deadlines:
            self.later(due - self.time, fire)

    @api
    def delete_task(self, task):
        self.due.pop(task, None)

    @api
    def tasks(self):
        self._find_queue()
        return dict(self.due)

    def _find_queue(self):
        if self.time - START < self.weather.waking:
            raise Asleep("The queue was not found.")

    # The nodes' agents.

    def assigned(self, node, assignment):
        if not (machine := self._running(node)):
            return
        if assignment and machine.work and machine.work.run != assignment["run"]:
            self.shared_nodes.append(node)
        if assignment is None or (machine.work and machine.work.id != assignment["id"]):
            self._end_work(machine)
        if assignment is None:
            return
        if not (work := machine.work):
            heard = max(self.time, machine.ready_at + self.weather.booting)
            first, begins = self.checkpoint_step(assignment["run"]), heard + self.weather.compiling
            work = machine.work = Work(
                assignment["id"], assignment["run"], heard, first, begins, begins + self.weather.steps - first, True
            )
            after, fate = machine.fate or (NEVER, "")
            if fate.islower() and machine.ready_at + after < work.ends:
                work.ends, work.saves = machine.ready_at + after, False
            self.works.append(work)
        if assignment["request"] == "stop" and self.time < work.ends:
            work.ends, work.saves = self.time, True
        self.stacks_asked += assignment["request"] == "stacks"

    def heartbeat(self, node):
        machine = self._running(node)
        if not (work := machine and machine.work) or self.time < work.heard:
            return None
        stuck = not work.saves and self.time >= work.ends and machine.fate[1]
        if stuck == "no boot":
            return None
        step, phase = self.step(work), "training" if self.time > work.begins else "compiling"
        if work.saves and self.time >= work.ends + self.weather.uploading:
            phase = "finished" if step >= self.weather.steps else "stopped"
        error = ',"error":"ValueError in model.py"' if stuck == "crash" else ""
        return (
            f'{{"time":{work.ends if stuck == "mute" else self.time},"assignment":"{work.id}","progress":{{'
            f'"phase":"{"failed" if error else phase}","step":{step},"first_step":{work.first_step},'
            f'"checkpoint_step":{self._saved(work)},"compile_seconds":{self.weather.compiling},'
            f'"train_seconds":{step - work.first_step}{error}}}}}'
        )

    def step(self, work):
        return work.first_step + max(round(min(self.time, work.ends, work.dies) - work.begins), 0)

    def checkpoint_step(self, run="run"):
        return max((self._saved(work) for work in self.works if work.run == run), default=0)

    def _saved(self, work):
        uploaded, every = min(self.time, work.dies) - self.weather.uploading, self.weather.checkpoint_seconds
        if work.saves and uploaded >= work.ends:
            return self.step(work)
        return work.first_step + round(max(min(uploaded, work.ends) - work.begins, 0) // every * every)

    def _running(self, node):
        for machine in self.machines.values():
            if machine.state == "READY" and machine.name.endswith(node):
                return machine
        return None

    def _end_work(self, machine):
        if machine.work:
            machine.work.dies, machine.work = self.time, None

    # The books.

    def billed(self, machine, since=START, answering=False, until=NEVER):
        """Seconds. With `answering`, less those in which the API was refusing to delete the node."""
        down = (machine.spared_at, START + self.weather.outage[1]) if answering else (0, 0)
        spans = [(max(start, since), min(end, self.time, until)) for start, end in machine.spells]
        return sum(max(end - start, 0) - max(min(end, down[1]) - max(start, down[0]), 0) for start, end in spans)


class Store(Bucket):
    """Objects in memory. Those of nodes come from, and go to, the simulated agents."""

    url = "gs://sim"

    def __init__(self, cloud):
        self.cloud, self.objects, self.conflicts = cloud, {}, []

    def read_with_generation(self, key):
        if "/heartbeat-" in key and (beat := self.cloud.heartbeat(key.split("/")[1])):
            return beat, 1
        if key not in self.objects:
            raise FileNotFoundError(key)
        return self.objects[key], hash(self.objects[key])

    def write(self, key, data, if_generation=None):
        self.cloud.touch()
        if self.cloud.racing and if_generation is not None:
            self.cloud.advance(self.cloud.random.uniform(0, 0.2))
            if if_generation != (hash(self.objects[key]) if key in self.objects else 0):
                self.conflicts.append(key)
                raise Conflict(key)
        self.objects[key] = data
        if key.endswith("/assignment.json"):
            self.cloud.assigned(key.split("/")[1], json.loads(data))

    def delete(self, key):
        self.cloud.touch()
        self.objects.pop(key, None)
        if key.endswith("/assignment.json"):
            self.cloud.assigned(key.split("/")[1], None)

    entry = upload = download = entries = folders = None


@cache
def _script_job():
    return Job.model_validate({"name": "sim", "script": {"run": "train"}})


class Pipeline:
    """One run's train and release steps, as the backend would start them."""

    def __init__(self, cloud, run="run", tpu=None, budget=None):
        self.cloud, self.id, self.executions = cloud, run, 0
        self.spans = []
        """From when until when each execution lived."""
        job = _script_job()
        self.job = job.model_copy(
            update={
                "tpu": Tpu.model_validate({"stall_minutes": 10} | (tpu or {})),
                "budget": job.budget.model_copy(update=budget or {}),
            }
        )
        cloud.bucket.save(layout.record(run), Record(run=run, name="sim", plan="plan"))

    @property
    def record(self):
        return self.cloud.bucket.load(layout.record(self.id), Record)

    def begin(self):
        self.executions += 1
        run = Run(self.cloud.bucket, self.id, f"execution-{self.executions}", "plan")
        run.plan, run.deployment = Plan(job=self.job, tpuline="code"), DEPLOYMENT
        run.bucket.update(layout.record(self.id), Record, lambda record: setattr(record, "execution", run.execution))
        return run

    def execute(self, after_calls=NEVER, strike=Killed, exit_handler=True):
        """Returns None, or the error that ended the train step."""
        cloud, process, run = self.cloud, self.cloud.process, self.begin()
        process.run, process.strike_at, process.strike = self.id, process.calls + after_calls, strike
        began = cloud.time
        error = _error_of(Controller(run, cloud, cloud, run.record().receipt).train)
        if exit_handler and not isinstance(error, Killed):
            _error_of(lambda: clear(run, cloud, cloud))
        process.strike_at = NEVER
        self.spans.append((began, cloud.time))
        return error


def _error_of(step):
    try:
        step()
    except (TpulineError, KeyboardInterrupt, Killed) as error:
        return error
    return None


def kept_shares(runs, hours, **weather):
    """Of the time spent training, and of the time billed: the share that went into the finished work.

    A spot node lasts two hours on average.
    """
    steps, trained, billed = round(hours * 3600), 0, 0
    for seed in range(runs):
        cloud = Cloud(Weather(steps=steps, mean_life=7200, **weather), seed)
        if error := Pipeline(cloud, tpu={"spot": True}, budget={"hours": 2 * hours + 1}).execute():
            raise error
        trained += sum(cloud.step(work) - work.first_step for work in cloud.works)
        billed += sum(map(cloud.billed, cloud.history))
    return runs * steps / trained, runs * steps / billed
