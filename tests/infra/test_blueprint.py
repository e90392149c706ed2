import re
import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support import ROOT
from support.runs import write_job
from tpuline.cloud import needs
from tpuline.cloud.catalog.accelerators import ZONES
from tpuline.cloud.catalog.regions import PRICES, ZONE_LETTERS, region_of
from tpuline.infra import blueprint
from tpuline.infra.network import address_range
from tpuline.infra.settings import Settings
from tpuline.job.errors import BadInput

NIGHTLY = {"name": "nightly", "script": {"run": "true"}, "schedule": {"cron": "0 3 * * *"}}
LAB = {"lab": {"type": "v3-8"}}


def draw(folder=".", *jobs, **options):
    files = [str(write_job(f"{folder}/{number}", job=job)) for number, job in enumerate(jobs)]
    return blueprint.draw(
        Settings(**{"project": "weather-lab", "region": "us-central1", "stack": "dev"} | options, jobs=files)
    )


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        (
            [NIGHTLY | {"tpu": {"node": "lab"}}],
            {"nodes": LAB},
            "would delete node 'lab'.*Set tpu.after to stop or keep",
        ),
        ([NIGHTLY | {"tpu": {"node": "labs"}}], {"nodes": LAB}, "Did you mean 'lab'"),
        ([NIGHTLY | {"tpu": {"type": "v4-8", "zones": ["us-west4-a"]}}], {}, "offer v4-8. Choose from: us-central2-b"),
        ([NIGHTLY | {"schedule": {"cron": "0 25 * * *"}}], {}, "has a bad hour. Write minute, hour,"),
        ([{"name": "shop", "script": {"run": "true"}, "serve": {}}] * 2, {}, "also named 'shop'"),
        ([], {"zones": ["us-moon1-a"]}, "us-moon1-a"),
        ([NIGHTLY, NIGHTLY], {}, "also named 'nightly'"),
        ([NIGHTLY | {"data": {"kind": "text", "source": "absent.txt"}}], {}, r"absent\.txt"),
        (
            [],
            {"nodes": {"lab": {"type": "v3-8", "zones": ["us-central1-a", "us-central1-b"]}}},
            r"lab\.zones.*Keep one",
        ),
        ([], {"nodes": {"lab": {"queued": True}}}, r"lab\.queued: only a job"),
        ([], {"nodes": {"lab": {"flex": True}}}, r"lab\.flex: only a job"),
        ([], {"nodes": {"lab": {"type": "tpu7x-8"}}}, r"lab\.type: only a node of the TPU API"),
        ([], {"zones": ["us-west4-b"]}, "Did you mean 'us-west4-a'"),
        ([], {"project": "123456"}, "Give the ID"),
        ([], {"region": "us-central1-a"}, "not a zone"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(tmp_path, jobs, options, message):
    with pytest.raises(BadInput, match=message):
        draw(tmp_path, *jobs, **options)


@pytest.mark.parametrize(
    ("sections", "options", "compute"),
    [
        ({"tpu": {"type": "v6e-1", "flex": True}}, {}, False),
        ({"tpu": {"type": "v6e-1", "api": "compute"}}, {}, True),
        ({"tpu": {"type": "tpu7x-8"}}, {}, True),
        ({"machine": {"type": "n2-standard-8"}}, {}, True),
        ({}, {"compute": True, "zones": ["europe-west1-b"]}, True),
    ],
)
def test_the_rights_for_compute_engine_come_only_with_a_need_for_them(tmp_path, sections, options, compute):
    deployment = draw(tmp_path, NIGHTLY | sections, **options).deployment
    permissions = [permission for role in needs.custom_roles(deployment).values() for permission in role]
    assert (deployment.compute, "compute.instances.create" in permissions) == (compute, compute)


def test_a_schedule_may_use_a_node_that_it_stops(tmp_path):
    [draft] = draw(tmp_path, NIGHTLY | {"tpu": {"node": "lab", "after": "stop"}}, nodes=LAB).scheduled
    assert (draft.plan.job.tpu.type, draft.plan.job.tpu.zones) == ("v3-8", ["us-central1-a"])


def test_a_scheduled_plan_names_nothing_on_this_machine(tmp_path):
    digests = set()
    for folder in (tmp_path / "laptop", tmp_path / "ci"):
        (folder / "0").mkdir(parents=True)
        (folder / "0/book.txt").write_text("Once upon a time")
        drawn = draw(folder, NIGHTLY | {"data": {"kind": "text", "source": "book.txt"}})
        [draft] = drawn.scheduled
        [(key, file)] = draft.files.items()
        assert (draft.plan.job.data.source, file) == (f"{drawn.deployment.bucket}/{key}", folder / "0/book.txt")
        digests.add(draft.digest)
    assert len(digests) == 1


def test_too_many_local_files_are_sent_to_a_bucket(tmp_path):
    (tmp_path / "books").mkdir()
    for number in range(blueprint.MAX_UPLOADS + 1):
        (tmp_path / f"books/{number}.txt").write_text("a")
    with pytest.raises(BadInput, match="2,000 files, not 2,001"):
        draw(tmp_path, NIGHTLY | {"data": {"kind": "text", "source": "../books"}})


def test_only_records_that_are_read_in_place_open_a_bucket_to_the_node(tmp_path):
    sources = {"text": "gs://books/a.txt", "tfrecords": "gs://records/*", "images": "gs://weather-lab-tpuline-dev/own"}
    jobs = [
        {"name": kind, "script": {"run": "true"}, "data": {"kind": kind, "source": at}} for kind, at in sources.items()
    ]
    drawn = draw(tmp_path, *jobs)
    assert (drawn.source_buckets(), drawn.source_buckets("tfrecords")) == (["books", "records"], ["records"])


def names(stack):
    """Each name that must be unique in a project, with Google's rule for it."""
    deployment = draw(stack=stack, project="p" * 30, nodes=LAB).deployment
    return {
        deployment.bucket_name: r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]",
        deployment.network.rpartition("/")[2] + "-hosts": r"[a-z][a-z0-9-]{0,62}",
        deployment.nodes["lab"].id: r"[a-z][a-z0-9-]{0,62}",
        deployment.stack: r"[a-z0-9_-]{1,63}",
        needs.role_name(deployment, "rent_vms").rpartition("/")[2] + "_0000": r"[\w.]{3,64}",
        **{email.partition("@")[0]: r"[a-z][a-z0-9-]{4,28}[a-z0-9]" for email in needs.accounts(deployment).values()},
    }


STACKS = st.text("abAB01-_.", min_size=1, max_size=100)


@settings(max_examples=40)
@given(STACKS, STACKS, st.sampled_from(["", "a-long-shared-beginning-of-the-name-of-a-stack-"]))
def test_two_stacks_share_no_name_and_google_takes_each(first, second, start):
    assume(first != second)
    ours, theirs = names(start + first), names(start + second)
    assert not ours.keys() & theirs.keys()
    assert all(re.fullmatch(rule, name) for name, rule in ours.items())


def test_no_two_regions_share_addresses():
    regions = set(map(region_of, ZONES)).union(*PRICES.values(), *ZONE_LETTERS.values())
    assert len(set(map(address_range, regions))) == len(regions)


def test_no_module_of_the_program_hides_one_of_pythons():
    """Pulumi puts the program's folder first on the path."""
    assert {file.stem for file in ROOT.glob("infra/[a-z]*.py")} & sys.stdlib_module_names == set()


@pytest.mark.parametrize(
    ("address", "fix"),
    [
        ("https://me:hunter2@packages.example/simple", "no user, password or query"),
        ("https://hunter2@us-python.pkg.dev/lab/all/simple", "no user, password or query"),
        ("https://packages.example/simple?key=hunter2", "no user, password or query"),
        ("http://packages.example/hunter2", "such as https://HOST/simple"),
        ("https://packages.example/$(hunter2)", "such as https://HOST/simple"),
        ("https://us-python.pkg.dev/lab/hunter2", "PROJECT/REPOSITORY/simple"),
        ("https://us-python.pkg.dev.example/lab/hunter2/simple", "PROJECT/REPOSITORY/simple"),
    ],
)
def test_a_bad_index_is_refused_and_not_repeated(address, fix):
    with pytest.raises(BadInput, match=f"tpuline:package_index: .*{fix}") as refused:
        draw(package_index=address)
    assert "hunter2" not in str(refused.value)


def test_no_index_but_artifact_registry_is_sent_a_token_and_none_is_stored_unless_set():
    plain = "https://packages.example:8443/simple"
    assert draw(package_index=plain).deployment.variables == {"UV_DEFAULT_INDEX": plain}
    assert "package_index" not in draw().deployment.model_dump()
