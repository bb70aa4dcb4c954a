"""ModelArts' job API, through Huawei's SDK."""

import logging
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from unitrain.cloud.credentials import HUAWEI, find_credentials
from unitrain.config.cloud import JobConfig
from unitrain.errors import ConfigError, UnitrainError

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0
_FAILED_POLLS = 60
_PROJECT = "HUAWEICLOUD_SDK_PROJECT_ID"


class JobError(UnitrainError):
    """The platform refuses a request, or does not answer."""

    status: int | None = None

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status >= 500 or self.status == 429


class Status(NamedTuple):
    name: str
    phase: str
    seconds: int
    tasks: list[str]
    messages: list[str]
    code_dir: str

    @property
    def ended(self) -> bool:
        return self.phase in ("Completed", "Failed", "Terminated", "Abnormal")


def endpoint_of(job: JobConfig, region: str | None) -> str:
    if job.endpoint:
        return job.endpoint.rstrip("/")
    if region := job.region or region:
        return f"https://modelarts.{region}.myhuaweicloud.com"
    raise ConfigError("The job has no region.", "Set job.region, such as cn-north-4.")


def project_of(job: JobConfig) -> str | None:
    return job.project_id or os.environ.get(_PROJECT, "").strip() or None


class Jobs:
    def __init__(self, job: JobConfig, region: str | None) -> None:
        # Without keys the SDK would ask a metadata service, and without a project, IAM.
        credentials, project = find_credentials(HUAWEI), project_of(job)
        if credentials is None:
            raise ConfigError(
                "There are no credentials for ModelArts.", f"Set {HUAWEI[0]} and {HUAWEI[1]}."
            )
        if project is None:
            raise ConfigError("The job has no project.", f"Set job.project_id, or {_PROJECT}.")
        self._credentials, self._endpoint = credentials, endpoint_of(job, region)
        try:
            from huaweicloudsdkcore.auth.credentials import BasicCredentials
            from huaweicloudsdkcore.http.http_config import HttpConfig
            from huaweicloudsdkmodelarts import v1
        except ImportError:
            raise ConfigError(
                "job needs Huawei's SDK.", 'Run: pip install "unitrain[modelarts]"'
            ) from None
        keys = BasicCredentials(credentials.access, credentials.secret, project)
        builder = v1.ModelArtsClient.new_builder().with_endpoints([self._endpoint])
        builder.with_credentials(keys.with_security_token(credentials.token))
        # The SDK's own agent would tell the server an id of this machine.
        builder.with_http_config(HttpConfig(timeout=(15, 120), user_agent="unitrain"))
        self._sdk, self._client = v1, builder.build()
        # Its log has whole requests, and Python would print its errors beside ours.
        logging.getLogger("HuaweiCloud-SDK-ModelArtsClient").disabled = True

    def create(self, body: dict[str, Any]) -> str:
        request = self._sdk.CreateTrainingJobRequest(body=body)
        answer = self._described(self._ask("create the job", "create_training_job", request))
        return str(answer.metadata.id)

    def status(self, job: str) -> Status:
        request = self._sdk.ShowTrainingJobDetailsRequest(training_job_id=job)
        answer = self._ask(f"show the job {job}", "show_training_job_details", request)
        status = self._described(answer).status
        messages = [f"{t.task}: {t.message}" for t in status.task_statuses or () if t.message]
        seconds, code = (status.duration or 0) // 1000, getattr(answer.algorithm, "code_dir", None)
        name, tasks = answer.metadata.name, status.tasks or []
        return Status(name, status.phase, seconds, tasks, messages, code or "")

    def stop(self, job: str) -> None:
        action = self._sdk.JobActionType(action_type="terminate")
        request = self._sdk.StopTrainingJobRequest(training_job_id=job, body=action)
        self._ask(f"stop the job {job}", "stop_training_job", request)

    def log(self, job: str, node: int, *, follow: bool) -> Iterator[str]:
        """Yield what is new in a host's log: once, or until the job has ended."""
        shown, size, failures, phase = b"", 0, 0, None
        while True:
            try:
                # The status comes first, so that the last look at the log is one after the end.
                status = self.status(job)
                tail, full_size = self._tail(job, status, node)
            except JobError as error:
                failures += 1
                if not follow or not error.may_pass or failures > _FAILED_POLLS:
                    raise
            else:
                if status.phase != phase:
                    phase = status.phase
                    log.info("%s: %s", status.name, phase)
                if tail:
                    yield _news(shown, size, tail, full_size)
                    shown, size = tail, full_size
                failures = 0
                if status.ended or not follow:
                    return
            time.sleep(POLL_SECONDS)

    def _tail(self, job: str, status: Status, node: int) -> tuple[bytes, int]:
        if status.phase in ("Creating", "Pending") or not status.tasks:
            return b"", 0
        if node >= len(status.tasks):
            raise ConfigError(f"job.node is {node}.", f"The job has {len(status.tasks)} host(s).")
        request = self._sdk.ShowTrainingJobLogsPreviewRequest(job, status.tasks[node])
        answer = self._ask("show the log", "show_training_job_logs_preview", request)
        tail = (answer.content or "").encode(errors="replace")
        return tail, answer.full_size or len(tail)

    def _described(self, answer: Any) -> Any:
        """The SDK turns any other server's page into an answer with nothing in it."""
        if answer.metadata is None:
            raise JobError(f"{self._endpoint} describes no job.", "Check job.endpoint.")
        return answer

    def _ask(self, what: str, method: str, request: Any) -> Any:
        from huaweicloudsdkcore.exceptions.exceptions import SdkException

        try:
            return getattr(self._client, method)(request)
        # The SDK lets through the time-outs of `requests`, which are OSErrors.
        except (SdkException, OSError) as failure:
            status = getattr(failure, "status_code", None)
            if status is None:
                cause = f"{self._endpoint} does not answer ({type(failure).__name__})."
                raise JobError(cause, "Check the network, job.region and job.endpoint.") from None
            said = f"{getattr(failure, 'error_code', status)} {getattr(failure, 'error_msg', '')}"
            reason = " ".join(self._credentials.hidden_in(said).split())[:300].rstrip(".")
            keys = f"Check {HUAWEI[0]}, its secret, and that the project is in this region."
            remedy = keys if status in (401, 403) else "Check the job.* settings."
            error = JobError(f"ModelArts would not {what}: {reason}.", remedy)
            error.status = status
            raise error from None


def _news(shown: bytes, size: int, tail: bytes, full_size: int) -> str:
    """The API gives the newest 5 MB and the whole log's size in bytes, and takes no offset."""
    count = full_size - size
    if count > len(tail):
        log.warning("%d bytes of the log are left out. job download has all.", count - len(tail))
    elif count >= 0:
        old = tail[: len(tail) - count]
        # A job that was restarted may begin its log anew.
        if shown.endswith(old[-64:]):
            tail = tail[len(old) :]
    return tail.decode(errors="replace")
