"""The values of a job's secrets: Secret Manager's in a stack, and the caller's own variables on this machine."""

import base64
import os
from collections.abc import Iterable, Mapping

from tpuline.cloud.masking import conceal
from tpuline.cloud.storage.bucket import Bucket
from tpuline.job import layout
from tpuline.job.documents.deployment import Deployment
from tpuline.job.errors import BadInput, TpulineError
from tpuline.job.secrets import full_name


def read_secrets(bucket: Bucket, secrets: Mapping[str, str]) -> dict[str, str]:
    """By variable. This process masks the values from here on."""
    if not secrets:
        return {}
    project = bucket.load(layout.DEPLOYMENT, Deployment).project
    if project == "local":  # Too short for a real project's ID.
        values = from_variables(secrets)
        if missing := [variable for variable in secrets if variable not in values]:
            raise BadInput(f"secrets: a local run takes your own variables. Export {', '.join(missing)}.")
        return values
    values = {variable: _access(variable, full_name(secret, project)) for variable, secret in secrets.items()}
    conceal(values.values())
    return values


def from_variables(variables: Iterable[str]) -> dict[str, str]:
    """Those that this process has been given. It masks them from here on."""
    values = {variable: os.environ[variable] for variable in variables if os.environ.get(variable)}
    conceal(values.values())
    return values


def _access(variable: str, name: str) -> str:
    import google_crc32c
    from google.api_core.exceptions import BadRequest, Forbidden, GoogleAPIError, NotFound
    from google.auth.exceptions import GoogleAuthError

    from tpuline.cloud.auth import not_signed_in
    from tpuline.cloud.rest import Rest

    _, project, _, secret = name.split("/")
    opening = f"secrets.{variable}: {name}"
    add_version = f"`gcloud secrets versions add {secret} --project {project} --data-file FILE`"
    try:
        payload = Rest().ask("secretmanager", f"v1/{name}/versions/latest:access").get("payload", {})
    except Forbidden as error:
        raise BadInput(
            f"{opening} may not be read, or does not exist. Create it, list the job in tpuline:jobs and run "
            f"`pulumi up`; a new grant takes some minutes. Google says: {error.message}"
        ) from None
    except (NotFound, BadRequest) as error:
        raise BadInput(f"{opening} has no enabled newest version. Run {add_version}. {error.message}") from None
    except GoogleAuthError as error:
        raise TpulineError(f"{opening}: {not_signed_in(error)}") from None
    except (GoogleAPIError, OSError) as error:
        raise TpulineError(f"{opening} could not be read: {error}") from None
    data = base64.b64decode(payload.get("data", ""))
    if "dataCrc32c" in payload and int(payload["dataCrc32c"]) != google_crc32c.value(data):
        raise TpulineError(f"{opening} arrived damaged. Try again.")
    if b"\0" in data or not data.strip():
        raise BadInput(f"{opening} is empty, binary or UTF-16, so no variable can hold it. Run {add_version}.")
    # `echo` and editors end a token's line, and some begin it with a byte order mark. No header takes either.
    data = data.removeprefix(b"\xef\xbb\xbf")
    return os.fsdecode(data.rstrip(b"\r\n") if len(data.splitlines()) == 1 else data)
