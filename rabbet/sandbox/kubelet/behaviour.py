"""How a pod's pretend containers behave, which annotations under sandbox.rabbet.sh/ decide."""

import math
import re

from rabbet.sandbox.kubelet.objects import Pod

PREFIX = "sandbox.rabbet.sh/"
JOB_SECONDS = 5.0
_LONGEST_SECONDS = 10**8
_SLEEP = re.compile(r"\bsleep +(\d+(?:\.\d+)?|inf)")


class AnnotationError(ValueError):
    pass


def _seconds(pod: Pod, name: str) -> float | None:
    text = pod.meta.annotations.get(PREFIX + name)
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,8}(\.\d+)?", text):
        raise AnnotationError(f"{PREFIX}{name} must be a number of seconds, such as 2.5, not {text!r}")
    return float(text)


class Behaviour:
    def __init__(self, pod: Pod) -> None:
        self.start_seconds = _seconds(pod, "start-seconds") or 0.0
        self.shutdown_seconds = _seconds(pod, "shutdown-seconds") or 0.0
        self.run_seconds = _run_seconds(pod)
        self.is_ready = pod.meta.annotations.get(PREFIX + "ready", "true").lower() != "false"


def _run_seconds(pod: Pod) -> float:
    if pod.spec.restart_policy == "Always":
        return math.inf
    if (told := _seconds(pod, "run-seconds")) is not None:
        return told
    if sleep := _SLEEP.search(" ".join(word for c in pod.spec.containers for word in (*c.command, *c.args))):
        return float(sleep[1]) if float(sleep[1]) < _LONGEST_SECONDS else math.inf
    return JOB_SECONDS if pod.meta.controller and pod.meta.controller.kind == "Job" else math.inf
