"""Looks at a stack's project for what would stop a run. It rents nothing."""

import math
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from google.api_core.exceptions import Forbidden, GoogleAPICallError, NotFound
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials as UserCredentials

from tpuline.cloud import needs
from tpuline.cloud.auth import SIGN_IN
from tpuline.cloud.catalog.accelerators import Accelerator, accelerator
from tpuline.cloud.catalog.regions import region_of
from tpuline.cloud.catalog.renting import api_of, runtime_of, zones_for
from tpuline.cloud.clock import Clock
from tpuline.cloud.leasing.deadline import once_awake
from tpuline.cloud.nodes import Asleep, node_labels
from tpuline.cloud.rest import Rest, may_pass
from tpuline.cloud.storage.opening import open_bucket
from tpuline.job import layout
from tpuline.job.documents.deployment import CPUS, Deployment
from tpuline.job.errors import TpulineError, suggest
from tpuline.job.tpu import Tpu

UP = "Run `pulumi up`."
ADD_THE_JOB = f"Add the job to tpuline:jobs. {UP}"
YOURS = {
    "roles/aiplatform.user": [f"aiplatform.pipelineJobs.{verb}" for verb in ("create", "get", "cancel")],
    "roles/tpu.admin": ["tpu.nodes.list", "tpu.nodes.delete"],
    "roles/cloudtasks.viewer": ["cloudtasks.tasks.list"],
    "roles/cloudtasks.taskDeleter": ["cloudtasks.tasks.delete"],
}
YOURS_ON_COMPUTE = {"roles/compute.instanceAdmin.v1": ["compute.instances.list", "compute.instances.delete"]}
ACT_AS = "iam.serviceAccounts.actAs"
QUOTA_PAGE = "https://console.cloud.google.com/iam-admin/quotas"
VERTEX_CPUS = "aiplatform.googleapis.com/custom_model_training_cpus"
TPU_METRICS = {
    "v2": ("v2s", "v2s-pod"),
    "v3": ("v3s", "v3s-pod"),
    "v4": ("v4s-pod", "v4s-pod"),
    "v5e": ("v5s-litepod-serving", "v5s-litepod"),
}
"""For one host and for several, where a quota is not simply named after the generation."""


@dataclass(frozen=True)
class Finding:
    check: str
    problem: str | None = None
    fix: str | None = None
    warning: str | None = None
    """What may stop a run, though it need not."""
    note: str | None = None
    """What was seen, where that is worth knowing even if all is well."""


class Fault(Exception):
    """A problem, and its fix."""


class Doubt(Exception):
    """A warning, and what to do about it."""


def examine(
    deployment: Deployment, tpus: Sequence[Tpu], rest: Rest | None = None, clock: Clock | None = None
) -> Iterator[Finding]:
    """`tpus` are what jobs ask for; declared nodes are looked at too."""
    project = _Project(deployment, rest or Rest(patience=5))
    yield (signed_in := _attempt("credentials", project.sign_in, project))
    if signed_in.problem:
        return
    checks: dict[str, Callable[[], None]] = {
        "the quota project": project.quota_project,
        "APIs": project.apis,
        "your roles": project.your_roles,
        "the accounts' roles": project.account_roles,
        "the TPU API's agent": project.tpu_agent,
        "the deadline queue": partial(project.queue, clock or Clock()),
        "the deadline's token": project.deadline_token,
        "a write to the bucket": project.bucket,
        f"Vertex AI's CPU quota in {deployment.region}": project.vertex_quota,
    }
    tpus = [*tpus, *(node.tpu for node in deployment.nodes.values())]
    for tpu in tpus:
        runtime, on_compute = runtime_of(tpu), api_of(tpu) == "compute"
        for zone in zones_for(tpu):
            if on_compute:
                checks[f"{tpu.type} in {zone}"] = partial(project.machine_type, zone, tpu)
                checks[f"image {runtime.rpartition('/')[2]}"] = partial(project.image, tpu)
            else:
                checks[f"{tpu.type} in {zone}"] = partial(project.zone, zone, tpu.type)
                checks[f"runtime {runtime} in {zone}"] = partial(project.runtime, zone, runtime)
        if tpu.reservation:
            checks[f"reservation {tpu.reservation}"] = partial(project.reservation, tpu)
            continue
        cheap = tpu.interruptible or tpu.flex  # Flex-start draws on the spot quota.
        for spot in dict.fromkeys([cheap, cheap and not tpu.fall_back]):
            name = f"{'spot' if spot else 'on-demand'} quota for {tpu.type} in {', '.join(zones_for(tpu))}"
            quota = project.machine_quota if on_compute else project.tpu_quota
            checks[name] = partial(quota, zones_for(tpu), accelerator(tpu.type), spot)
    for name, check in checks.items():
        yield _attempt(name, check, project)
    schedules: list[dict[str, Any]] = []
    yield _attempt("the list of schedules", lambda: schedules.extend(project.schedules()), project)
    yield from map(_judge_schedule, schedules)
    if not tpus:
        yield Finding("TPU quota", warning="No job was named, so none was checked.", fix="Run `tpuline doctor JOB`.")


def _judge_schedule(schedule: dict[str, Any]) -> Finding:
    """A run that never starts fails nowhere, so no alert tells of it."""
    state, last = schedule.get("state", "STATE_UNSPECIFIED"), schedule.get("lastScheduledRunResponse", {})
    response, facts = last.get("runResponse", ""), [state]
    if upcoming := schedule.get("nextRunTime"):
        facts.append(f"next run {upcoming}")
    if response:
        facts.append(f"last start {last.get('scheduledRunTime', 'unknown')}: {response}")
    found = Finding(f"schedule {schedule['displayName']}", note="; ".join(facts))
    if state != "ACTIVE":
        return replace(found, warning="It starts no runs.", fix="If it should, resume it or create it again.")
    if response not in ("", "OK"):  # Google documents no values, so another is not surely a refusal.
        return replace(found, warning="Its last run may not have started.", fix="Fix the error that Vertex AI gave.")
    return found


def _attempt(name: str, check: Callable[[], object], project: "_Project") -> Finding:
    try:
        check()
    except Fault as fault:
        return Finding(name, *fault.args)
    except Doubt as doubt:
        return Finding(name, warning=doubt.args[0], fix=doubt.args[1])
    except GoogleAuthError as error:
        return Finding(name, str(error), SIGN_IN)
    except (GoogleAPICallError, OSError) as error:
        if isinstance(error, OSError) or may_pass(error):
            return Finding(name, f"Google Cloud did not answer: {error}", "Check the network, and any proxy.")
        fix = "Have an owner of the project run this check." if isinstance(error, Forbidden) else UP
        # Calls are charged to the quota project, so it is there that Google looks for an API that is off.
        if re.search("quota project|has not been used in project", error.message):
            fix = f"{project.set_quota_project} Then `pulumi up` enables the APIs."
        return Finding(name, f"Google answered {error!s:.500}", fix)
    return Finding(name)


class _Project:
    def __init__(self, deployment: Deployment, rest: Rest) -> None:
        self.deployment, self.rest, self._ask = deployment, rest, rest.ask
        self.name = f"projects/{deployment.project}"
        self.set_quota_project = f"Run `gcloud auth application-default set-quota-project {deployment.project}`."

    def sign_in(self) -> None:
        if not self.rest.credentials.valid:
            self.rest.credentials.refresh(Request())

    def quota_project(self) -> None:
        # A service account's calls are charged to its own project, and naming one would take one more permission.
        if isinstance(found := self.rest.credentials, UserCredentials) and not found.quota_project_id:
            raise Fault(
                "Your credentials name no quota project, so some APIs will appear to be disabled.",
                self.set_quota_project,
            )

    def apis(self) -> None:
        names = [f"{self.name}/services/{api}.googleapis.com" for api in needs.APIS]
        found = self._ask("serviceusage", f"v1/{self.name}/services:batchGet", names=names)["services"]
        if off := [service["name"].rpartition("/")[2] for service in found if service["state"] != "ENABLED"]:
            raise Fault(f"Not enabled: {', '.join(off)}.", UP)

    def your_roles(self) -> None:
        yours = YOURS | (YOURS_ON_COMPUTE if self.deployment.compute else {})
        asked = {"permissions": [permission for permissions in yours.values() for permission in permissions]}
        held = self._ask("cloudresourcemanager", f"v1/{self.name}:testIamPermissions", asked).get("permissions", [])
        lacking = [f"{role} on the project" for role, wanted in yours.items() if not set(wanted) <= set(held)]
        account = self.deployment.pipeline_account
        if not self._ask(
            "iam", f"v1/{self.name}/serviceAccounts/{account}:testIamPermissions", {"permissions": [ACT_AS]}
        ):
            lacking.append(f"roles/iam.serviceAccountUser on {account}")
        if lacking:
            raise Fault(f"You lack {', '.join(lacking)}.", "Ask an owner of the project to grant that.")

    def account_roles(self) -> None:
        deployment, emails = self.deployment, needs.accounts(self.deployment)
        on_bucket = self._ask("storage", f"storage/v1/b/{deployment.bucket_name}/iam", optionsRequestedPolicyVersion=3)
        lacking = [
            f"{emails[who]} lacks {needs.role_name(deployment, role)} on {place}."
            for place, policy, wanted in (
                (self.name, self._policy, needs.on_project(deployment)),
                (deployment.bucket, on_bucket, needs.ON_BUCKET),
            )
            for who, roles in wanted.items()
            for role in roles
            if not any(needs.is_role(deployment, role, held) for held in _roles(policy, emails[who]))
        ]
        if lacking:
            raise Fault(" ".join(lacking), UP)

    def tpu_agent(self) -> None:
        """Version 2 of the API has an agent of its own. Google makes it when it sees fit, so Pulumi cannot bind it."""
        agent, role = self._agent("tpu"), "roles/cloudtpu.serviceAgent"
        if role not in _roles(self._policy, agent):
            raise Doubt(
                f"{agent} lacks {role}. Google may grant it when the first node is made.",
                f"If a node is refused for a permission, run `gcloud projects add-iam-policy-binding "
                f"{self.deployment.project} --member=serviceAccount:{agent} --role={role}`.",
            )

    def deadline_token(self) -> None:
        account, agent, role = (
            self.deployment.deadline_account,
            self._agent("cloudtasks"),
            "roles/iam.serviceAccountUser",
        )
        if role not in _roles(self._ask("iam", f"v1/{self.name}/serviceAccounts/{account}:getIamPolicy", {}), agent):
            raise Fault(f"{agent} lacks {role} on {account}, so a deadline may never fire.", UP)

    def queue(self, clock: Clock) -> None:
        try:
            state = once_awake(clock, self._queue_state)
        except Asleep:
            raise Fault(f"There is no {self.deployment.queue}.", "Run `pulumi up --refresh`.") from None
        if state != "RUNNING":
            raise Fault(
                f"The queue is {state}, so a node would outlive a pipeline that was killed.",
                f"Run `gcloud tasks queues resume {self.deployment.queue}`.",
            )

    def schedules(self) -> Iterator[dict[str, Any]]:
        region, ours = self.deployment.region, node_labels(self.deployment.stack).items()
        for each in self.rest.listing(
            f"{region}-aiplatform", f"v1/{self.name}/locations/{region}/schedules", "schedules"
        ):
            if ours <= each.get("createPipelineJobRequest", {}).get("pipelineJob", {}).get("labels", {}).items():
                yield each

    def bucket(self) -> None:
        key = f"{layout.PIPELINE_ROOT}/doctor-{secrets.token_hex(4)}"
        try:
            bucket = open_bucket(self.deployment.bucket)
            bucket.write(key, b"", if_generation=0)
            bucket.delete(key)
        except TpulineError as error:
            raise Fault(str(error), f"You need roles/storage.objectUser on {self.deployment.bucket}.") from None

    def zone(self, zone: str, kind: str) -> None:
        self._network(zone)
        if kind not in (offered := self._offered(zone, "acceleratorTypes", "type")):
            raise Fault(f"Google offers this project no {kind} there.", f"Change tpu.zones. {suggest(kind, offered)}")

    def runtime(self, zone: str, runtime: str) -> None:
        if runtime not in (offered := self._offered(zone, "runtimeVersions", "version")):
            raise Fault("Google offers no such runtime there.", f"Set tpu.runtime. {suggest(runtime, offered)}")

    def machine_type(self, zone: str, tpu: Tpu) -> None:
        if not self.deployment.compute:
            raise Fault("The stack may not rent through Compute Engine.", ADD_THE_JOB)
        self._network(zone)
        instance = accelerator(tpu.type).instance
        if not (instance and self._exists(f"{self.name}/zones/{zone}/machineTypes/{instance.machine_type}")):
            raise Fault(f"Google offers this project no {tpu.type} there.", f"Change {tpu.section}.zones.")

    def image(self, tpu: Tpu) -> None:
        if not self._exists(runtime_of(tpu)):
            fix = f"Set {tpu.section}.runtime to projects/PROJECT/global/images/family/FAMILY."
            raise Fault(f"Google has no {runtime_of(tpu)}.", fix)

    def reservation(self, tpu: Tpu) -> None:
        owner, _, name = str(tpu.reservation).rpartition("/reservations/")
        zones, fix = zones_for(tpu), f"Set {tpu.section}.zones to the reservation's zone."
        if api_of(tpu) == "tpu":  # Its older reservations are none of Compute Engine's.
            raise Doubt(
                "Reservations of the TPU API cannot be checked from here.",
                f"Make sure that it is in {' or '.join(zones)}.",
            )
        if not any(self._exists(f"{owner or self.name}/zones/{zone}/reservations/{name}") for zone in zones):
            raise Fault(f"There is no reservation of that name in {' or '.join(zones)}.", fix)

    def machine_quota(self, zones: list[str], kind: Accelerator, spot: bool) -> None:
        """A spot machine draws on the standard quota where the project has no preemptible one."""
        metric, needed = kind.machine.quota if kind.machine else ("", kind.chips)
        page = f"{QUOTA_PAGE}?project={self.deployment.project}&service=compute.googleapis.com"
        if kind.device == "GPU" and (limit := self._quotas(self.name).get("GPUS_ALL_REGIONS", math.inf)) < needed:
            raise Fault(f"GPUS_ALL_REGIONS is {limit:g}, and the machine needs {needed}.", f"Ask for more at {page}")
        preemptible = "PREEMPTIBLE_CPUS" if kind.device == "CPU" else f"PREEMPTIBLE_{metric}"
        limits = {}
        for zone in zones:
            if metric not in (quotas := self._quotas(f"{self.name}/regions/{region_of(zone)}")):
                raise Doubt(
                    "The region does not list it.", f"Make sure that the type's quota is at least {needed}, at {page}"
                )
            limits[zone] = (spot and quotas.get(preemptible)) or quotas[metric]
        self._hold_against(limits, needed, f"compute.googleapis.com/{metric}")

    def vertex_quota(self) -> None:
        region, needed = self.deployment.region, max(self.deployment.convert_cpus, CPUS)
        path = f"v1beta1/{self.name}/services/aiplatform.googleapis.com/consumerQuotaMetrics/{quote(VERTEX_CPUS, '')}"
        if (limit := _limit(self._ask("serviceusage", path), {"region": region})) < needed:
            lower = "Lower tpuline:convert_cpus, or: " if limit >= CPUS else ""
            raise Fault(f"It is {limit}, and a step needs {needed}.", lower + self._raise_quota(VERTEX_CPUS))

    def tpu_quota(self, zones: list[str], kind: Accelerator, spot: bool) -> None:
        """A run tries each zone, so one with room will do."""
        name = TPU_METRICS.get(kind.generation, (kind.generation,) * 2)[kind.hosts > 1]
        metric = f"tpu.googleapis.com/tpu-{name}{'-preemptible' * spot}"
        needed = int(kind.name.rpartition("-")[2])  # Quotas count what the name does.
        if metric not in self._tpu_quotas:
            page = f"{QUOTA_PAGE}?project={self.deployment.project}&service=tpu.googleapis.com"
            raise Doubt(
                f"Google lists no {metric}.", f"Make sure that the type's quota is at least {needed}, at {page}"
            )
        limits = {zone: _limit(self._tpu_quotas[metric], {"zone": zone, "region": region_of(zone)}) for zone in zones}
        self._hold_against(limits, needed, metric)

    def _queue_state(self) -> str:
        try:
            return self._ask("cloudtasks", f"v2/{self.deployment.queue}")["state"]
        except NotFound as error:
            raise Asleep from error

    def _hold_against(self, limits: dict[str, float], needed: int, metric: str) -> None:
        if short := [f"{limit:g} in {zone}" for zone, limit in limits.items() if limit < needed]:
            finding = Fault if len(short) == len(limits) else Doubt
            raise finding(f"It is {', '.join(short)}, and the node needs {needed}.", self._raise_quota(metric))

    def _network(self, zone: str) -> None:
        if region_of(zone) not in self.deployment.subnetworks:
            raise Fault(f"The stack has no network in {region_of(zone)}.", ADD_THE_JOB)

    def _exists(self, resource: str) -> bool:
        try:
            self._ask("compute", f"compute/v1/{resource}")
        except NotFound:
            return False
        return True

    def _quotas(self, place: str) -> dict[str, float]:
        listed = self._ask("compute", f"compute/v1/{place}").get("quotas", [])
        return {quota["metric"]: quota.get("limit", 0) for quota in listed}

    def _raise_quota(self, metric: str) -> str:
        service = metric.partition("/")[0]
        return f"Ask for more {metric} at {QUOTA_PAGE}?project={self.deployment.project}&service={service}"

    @cached_property
    def _tpu_quotas(self) -> dict[str, dict[str, Any]]:
        path = f"v1beta1/{self.name}/services/tpu.googleapis.com/consumerQuotaMetrics"
        return {each["metric"]: each for each in self.rest.listing("serviceusage", path, "metrics")}

    @cached_property
    def _policy(self) -> dict[str, Any]:
        options = {"options": {"requestedPolicyVersion": 3}}
        return self._ask("cloudresourcemanager", f"v1/{self.name}:getIamPolicy", options)

    def _agent(self, api: str) -> str:
        number = self._ask("cloudresourcemanager", f"v1/{self.name}")["projectNumber"]
        return f"service-{number}@gcp-sa-{api}.iam.gserviceaccount.com"

    def _offered(self, zone: str, collection: str, key: str) -> list[str]:
        listed = self.rest.listing("tpu", f"v2/{self.name}/locations/{zone}/{collection}", collection)
        return [item[key] for item in listed]


def _roles(policy: dict[str, Any], account: str) -> list[str]:
    return [each["role"] for each in policy.get("bindings", []) if f"serviceAccount:{account}" in each["members"]]


def _limit(metric: dict[str, Any], place: dict[str, str]) -> float:
    """The least of a metric's limits there. Of a limit's buckets the last that applies is the most specific."""
    limits = []
    for limit in metric.get("consumerQuotaLimits", []):
        buckets = [
            each for each in limit.get("quotaBuckets", []) if each.get("dimensions", {}).items() <= place.items()
        ]
        limits += [int(bucket.get("effectiveLimit", 0)) for bucket in buckets[-1:]]
    return min((limit for limit in limits if limit >= 0), default=math.inf)  # -1 is no limit.
