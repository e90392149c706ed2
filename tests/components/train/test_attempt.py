from tpuline.cloud.clock import moment
from tpuline.components.train.attempt import Watchdog
from tpuline.job.documents.node import Heartbeat, Progress


def beat(now, phase="training", **progress):
    return Heartbeat(time=moment(now), progress=Progress(phase=phase, **progress))


def first_alarm(beats_at, hosts=1, unresponsive=False):
    watchdog = Watchdog(0, hosts, stall_seconds=600)
    return next((now for now in range(0, 9000, 5) if watchdog.judge(now, beats_at(now), unresponsive)), None)


def test_compiling_may_take_longer_than_a_step():
    assert first_alarm(lambda now: [beat(now)]) == 605
    assert first_alarm(lambda now: [beat(now, "compiling")]) == 1805


def test_slow_steps_raise_the_limit():
    assert first_alarm(lambda now: [beat(now, step=min(now // 500, 2))]) == 1000 + 2505


def test_a_quiet_script_that_computes_is_not_hung():
    assert first_alarm(lambda now: [beat(now, signs_of_life=now)]) is None


def test_the_apis_bad_opinion_of_a_node_counts_only_once_training_has_stalled():
    assert first_alarm(lambda now: [beat(now, step=now)], unresponsive=True) is None
    assert first_alarm(lambda now: [beat(now, "compiling")], unresponsive=True) == 1805
    assert first_alarm(lambda now: [beat(now)], unresponsive=True) == 10


def test_one_silent_host_is_enough_and_a_wrong_clock_is_not():
    assert first_alarm(lambda now: [beat(now, step=now), None], hosts=2) == 905
    assert first_alarm(lambda now: [beat(now + 10**6, step=now)]) is None


def test_the_users_error_outweighs_another_hosts_fault():
    beats = [beat(0, "failed", error="link down", retry=True), beat(0, "failed", error="out of memory")]
    ended = Watchdog(0, 2, 600).judge(0, beats)
    assert (ended.outcome, ended.detail) == ("failed", "out of memory")
