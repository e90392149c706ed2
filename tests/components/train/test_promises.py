"""The three promises, over seeded schedules of faults, with the product's own controller."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import pytest

from support.simulation import NEVER, Cloud, Killed, Pipeline, Weather

SCHEDULES = 10_000
ZONES = ["us-west4-a", "europe-west4-b"]
ON_COMPUTE = [
    {"type": "v6e-1", "zones": ["us-east5-a", "europe-west4-a"]},
    {"type": "g2-standard-8", "zones": ZONES},
]
FATES = ["PREEMPTED"] * 4 + ["TERMINATED", "REPAIRING", "hang", "mute", "no boot", "crash"]


@dataclass
class Played:
    cloud: Cloud
    errors: dict
    """Of each execution, by its run's pipeline."""


def play(seed, api="tpu", deadlines=True, time_limits=True):
    """One run, executed up to three times. If it leaves its node idle, two more follow, and may race for it.

    Nobody tidies up after the last.
    """
    draw = random.Random(seed)

    def sometimes(chance, value, otherwise):
        return value if draw.random() < chance else otherwise

    kind = draw.choice(ON_COMPUTE) if api == "compute" else {"zones": ZONES}
    outage = draw.uniform(0, 500)
    weather = Weather(
        steps=draw.randint(20, 240),
        checkpoint_seconds=60,
        provisioning=sometimes(0.1, draw.uniform(200, 600), draw.uniform(10, 90)),
        booting=draw.uniform(5, 40),
        compiling=draw.uniform(1, 20),
        deleting=sometimes(0.1, draw.uniform(100, 400), draw.uniform(5, 30)),
        poll=sometimes(0.02, None, draw.uniform(5, 20)),
        fates=[(draw.uniform(0, 150), draw.choice(FATES)) for _ in range(draw.choice([0, 0, 0, 1, 1, 2]))],
        mean_life=sometimes(0.2, 400, NEVER),
        stockouts={zone: sometimes(0.2, draw.uniform(0, 500), 0) for zone in kind["zones"]},
        quota=sometimes(0.3, 1, NEVER),
        busy=sometimes(0.4, draw.uniform(0, 0.2), 0),
        lost_replies=sometimes(0.4, draw.uniform(0, 0.1), 0),
        outage=sometimes(0.15, (outage, outage + draw.uniform(30, 600)), (0, 0)),
        deadlines=deadlines,
        time_limits=time_limits,
    )
    tpu = kind | {"api": api, "spot": draw.random() < 0.8, "fall_back": draw.random() < 0.3, "stall_minutes": 2}
    tpu |= {"queued": draw.random() < 0.25 and api == "tpu", "wait_minutes": draw.choice([None, 2, 6])}
    if other := sometimes(0.25, draw.choice([{"flex": True}] * 3 + [{"reservation": "ours"}]), None):
        tpu |= other | {"spot": False, "fall_back": False}
    budget = sometimes(0.3, draw.choice([{"hours": draw.uniform(0.15, 0.3)}, {"usd": draw.uniform(0.2, 0.3)}]), {})
    if budget:
        weather.steps *= 4
    cloud = Cloud(weather, seed)
    if draw.random() < 0.15 and api == "tpu" and not other:
        tpu |= {"node": "mine", "after": draw.choice(["delete", "stop"])}
        # Until its first deadline, a declared node that is running is the stack's to answer for, and not the run's.
        cloud.declare("STOPPED")
    elif draw.random() < 0.25:
        tpu |= {"idle_minutes": draw.choice([1, 5, 30])}
    played = Played(cloud, {})

    def run(name, **changes):
        pipeline = Pipeline(cloud, name, tpu | changes, budget)
        errors = played.errors[pipeline] = []
        for _ in range(3):
            calls = sometimes(0.55, draw.randint(1, draw.choice([15, 120])), NEVER)
            errors.append(pipeline.execute(calls, sometimes(0.8, Killed, KeyboardInterrupt), draw.random() < 0.7))
            if errors[-1] is None or draw.random() < 0.4:
                break
            cloud.advance(draw.choice([1, 100, 1000]) * draw.random())

    run("run")
    if "idle_minutes" in tpu:
        # Soon, or about when the idle node's deadline fires.
        delay = sometimes(0.25, 60 * tpu["idle_minutes"] + draw.uniform(-15, 5), draw.uniform(0, 50))
        other = sometimes(0.3, draw.choice([{"idle_minutes": 0}, {"runtime": "another"}]), {})
        apart = sometimes(0.6, draw.uniform(0, 0.1), draw.uniform(0, 600))
        cloud.race((delay, partial(run, "second")), (delay + apart, partial(run, "third", **other)))
    cloud.advance(3600)
    return played


def broken_promises(played):
    cloud = played.cloud
    if any(left.state == "READY" or "tpuline-declared" not in left.labels for left in cloud.machines.values()):
        yield "a node or a request was left"
    if cloud.shared_nodes:
        yield "two runs shared a node"
    for pipeline, errors in played.errors.items():
        yield from broken_by_run(cloud, pipeline)
        if errors[-1] is None and cloud.checkpoint_step(pipeline.id) != cloud.weather.steps:
            yield "unfinished work passed for finished"


def broken_by_run(cloud, pipeline):
    budget, idle_seconds = pipeline.job.budget, 60 * pipeline.job.tpu.idle_minutes
    held = [
        (machine, since, until)
        for machine in cloud.history
        for (since, payer), (until, _) in pairwise([*machine.payers, (NEVER, None)])
        if payer == pipeline.id
    ]
    spells = [(max(start, since), min(end, until)) for machine, since, until in held for start, end in machine.spells]
    if any(earlier[1] > later[0] for earlier, later in pairwise(sorted(each for each in spells if each[0] < each[1]))):
        yield "two nodes billed at once"
    for machine, since, until in held:
        for (_, ended), (resumed, _) in pairwise([*pipeline.spans, (NEVER, NEVER)]):
            if cloud.billed(machine, max(since, ended), True, min(until, resumed)) > max(300, idle_seconds + 60):
                yield "a node outlived its controller"
    hours = [(machine, cloud.billed(machine, since, True, until) / 3600) for machine, since, until in held]
    if sum(h for _, h in hours) > budget.hours or sum(h * machine.hourly for machine, h in hours) > budget.usd:
        yield "the spend passed the budget"


@pytest.mark.parametrize(
    ("api", "schedules"),
    [("tpu", 2000), *(pytest.param(api, SCHEDULES, marks=pytest.mark.slow) for api in ("tpu", "compute"))],
)
def test_no_schedule_breaks_a_promise(api, schedules):
    met = Counter()
    for seed in range(schedules):
        played = play(seed, api)
        assert list(broken_promises(played)) == [], f"seed {seed}"
        rentals = [rental for pipeline in played.errors for rental in pipeline.record.receipt.nodes]
        met.update({rental.outcome for rental in rentals})
        met.update({rental.tier for rental in rentals if rental.api == api})
        met.update({"idle" for rental in rentals if rental.idle_until})
        met.update({"reused" if rental.ready else "gone" for rental in rentals if rental.reused})
        met.update({"raced" for key in played.cloud.bucket.conflicts if key.startswith("idle/")})
        met.update({type(error).__name__ for errors in played.errors.values() for error in errors})
    # The schedules reach every ending, so the promises are not kept by doing nothing.
    assert met["finished"] > schedules / 2
    assert met["Killed"] > schedules / 4
    for outcome in ("preempted", "hung", "lost", "stockout", "budget", "abandoned", "cancelled", "failed"):
        assert met[outcome] > schedules / 200, outcome
    assert all(met[tier] > schedules / 50 for tier in ("on demand", "spot", "Flex-start", "reserved"))
    assert all(met[event] > schedules / 25 for event in ("idle", "reused", "raced")), met
    assert met["gone"] > schedules / 1000


@pytest.mark.parametrize("promise", ["a node outlived its controller", "the spend passed the budget"])
@pytest.mark.parametrize("api", ["tpu", "compute"])
def test_without_the_deadline_and_the_time_limit_the_same_schedules_break_promises(api, promise):
    assert any(promise in broken_promises(play(seed, api, deadlines=False, time_limits=False)) for seed in range(200))
