"""Looks at a stack's project for what would stop a run. It rents nothing."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.api_core.exceptions import Forbidden, GoogleAPICallError, RetryError
from google.auth.exceptions import GoogleAuthError

from tpuline.cloud import needs
from tpuline.cloud.accelerators import accelerator, region_of, zones_for
from tpuline.cloud.bucket import open_bucket
from tpuline.cloud.gcs import SIGN_IN
from tpuline.cloud.rest import Rest
from tpuline.job import layout
from tpuline.job.errors import TpulineError, suggest
from tpuline.job.site import Site
from tpuline.job.tpu import Tpu

UP = "Run `pulumi up`."
YOURS = {
    "roles/aiplatform.user": [f"aiplatform.pipelineJobs.{verb}" for verb in ("create", "get", "cancel")],
    "roles/tpu.admin": ["tpu.nodes.list", "tpu.nodes.delete"],
    "roles/cloudtasks.viewer": ["cloudtasks.tasks.list"],
    "roles/cloudtasks.taskDeleter": ["cloudtasks.tasks.delete"],
}
ACT_AS = "iam.serviceAccounts.actAs"


@dataclass(frozen=True)
class Finding:
    check: str
    problem: str | None = None
    fix: str | None = None


class Fault(Exception):
    """A problem, and its fix."""


def examine(site: Site, tpus: Iterable[Tpu]) -> Iterator[Finding]:
    """`tpus` are what jobs ask for; declared nodes are looked at too."""
    rest = Rest(patience=5)
    project = _Project(site, rest)
    yield (signed_in := _attempt("credentials", lambda: rest.session))
    if signed_in.problem:
        return
    checks: dict[str, Callable[[], None]] = {
        "APIs": project.apis,
        "your roles": project.your_roles,
        "the accounts' roles": project.account_roles,
        "the deadline queue": project.queue,
        "a write to the bucket": project.bucket,
    }
    for tpu in (*tpus, *(node.tpu for node in site.nodes.values())):
        runtime = tpu.runtime or accelerator(tpu.type).runtime
        for zone in zones_for(tpu):
            checks[f"{tpu.type} in {zone}"] = partial(project.zone, zone, tpu.type)
            checks[f"runtime {runtime} in {zone}"] = partial(project.runtime, zone, runtime)
    for name, check in checks.items():
        yield _attempt(name, check)


def _attempt(name: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except Fault as fault:
        return Finding(name, *fault.args)
    except GoogleAuthError as error:
        return Finding(name, str(error), SIGN_IN)
    except GoogleAPICallError as error:
        fix = "Have an owner of the project run this check." if isinstance(error, Forbidden) else UP
        return Finding(name, f"Google answered {error!s:.500}", fix)
    except (OSError, RetryError) as error:
        return Finding(name, f"Google Cloud did not answer: {error}", "Check the network, and any proxy.")
    return Finding(name)


class _Project:
    def __init__(self, site: Site, rest: Rest) -> None:
        self.site, self._ask = site, rest.ask
        self.name = f"projects/{site.project}"

    def apis(self) -> None:
        names = [f"{self.name}/services/{api}.googleapis.com" for api in needs.APIS]
        found = self._ask("serviceusage", f"v1/{self.name}/services:batchGet", names=names)["services"]
        if off := [service["name"].rpartition("/")[2] for service in found if service["state"] != "ENABLED"]:
            raise Fault(f"Not enabled: {', '.join(off)}.", UP)

    def your_roles(self) -> None:
        asked = {"permissions": [permission for permissions in YOURS.values() for permission in permissions]}
        held = self._ask("cloudresourcemanager", f"v1/{self.name}:testIamPermissions", asked).get("permissions", [])
        lacking = [f"{role} on the project" for role, wanted in YOURS.items() if not set(wanted) <= set(held)]
        account = self.site.pipeline_account
        if not self._ask(
            "iam", f"v1/{self.name}/serviceAccounts/{account}:testIamPermissions", {"permissions": [ACT_AS]}
        ):
            lacking.append(f"roles/iam.serviceAccountUser on {account}")
        if lacking:
            raise Fault(f"You lack {', '.join(lacking)}.", "Ask an owner of the project to grant that.")

    def account_roles(self) -> None:
        site, emails = self.site, needs.accounts(self.site)
        on_project = self._ask(
            "cloudresourcemanager", f"v1/{self.name}:getIamPolicy", {"options": {"requestedPolicyVersion": 3}}
        )
        on_bucket = self._ask("storage", f"storage/v1/b/{site.bucket_name}/iam", optionsRequestedPolicyVersion=3)
        lacking = [
            f"{emails[who]} lacks {needs.role_name(site, role)} on {place}."
            for place, policy, wanted in (
                (self.name, on_project, needs.ON_PROJECT),
                (site.bucket, on_bucket, needs.ON_BUCKET),
            )
            for who, roles in wanted.items()
            for role in roles
            if not _grants(policy, needs.role_name(site, role), emails[who])
        ]
        if lacking:
            raise Fault(" ".join(lacking), UP)

    def queue(self) -> None:
        if (state := self._ask("cloudtasks", f"v2/{self.site.queue}")["state"]) != "RUNNING":
            raise Fault(
                f"The queue is {state}, so a node would outlive a pipeline that was killed.",
                f"Run `gcloud tasks queues resume {self.site.queue}`.",
            )

    def bucket(self) -> None:
        key = f"{layout.PIPELINE_ROOT}/doctor-{secrets.token_hex(4)}"
        try:
            bucket = open_bucket(self.site.bucket)
            bucket.write(key, b"", if_generation=0)
            bucket.delete(key)
        except TpulineError as error:
            raise Fault(str(error), f"You need roles/storage.objectUser on {self.site.bucket}.") from None

    def zone(self, zone: str, kind: str) -> None:
        if region_of(zone) not in self.site.subnetworks:
            raise Fault(f"The stack has no network in {region_of(zone)}.", f"Add the job to tpuline:jobs. {UP}")
        if kind not in (offered := self._offered(zone, "acceleratorTypes", "type")):
            raise Fault(f"Google offers this project no {kind} there.", f"Change tpu.zones. {suggest(kind, offered)}")

    def runtime(self, zone: str, runtime: str) -> None:
        if runtime not in (offered := self._offered(zone, "runtimeVersions", "version")):
            raise Fault("Google offers no such runtime there.", f"Set tpu.runtime. {suggest(runtime, offered)}")

    def _offered(self, zone: str, collection: str, key: str) -> list[str]:
        offered, token = [], ""
        while True:
            page = self._ask("tpu", f"v2/{self.name}/locations/{zone}/{collection}", pageToken=token)
            offered += [item[key] for item in page.get(collection, [])]
            if not (token := page.get("nextPageToken", "")):
                return offered


def _grants(policy: dict[str, Any], role: str, account: str) -> bool:
    bindings = policy.get("bindings", [])
    return any(binding["role"] == role and f"serviceAccount:{account}" in binding["members"] for binding in bindings)
