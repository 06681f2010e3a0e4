import base64
import json
from types import SimpleNamespace

import jsonpatch
import pytest

from rabbet.admission.review import UnknownError
from rabbet.cloud.aws.cloud import AwsCloud
from webhook.app import create_app
from webhook.audit_log import AuditLog


class NoCluster:
    def node_class(self, name):
        raise UnknownError

    def claims(self, label, value):
        raise UnknownError


class Webhook:
    def __init__(self, is_standing_by=False):
        self.lines = []
        audit_log = AuditLog({"memory": SimpleNamespace(write=self.lines.append)})
        self.http = create_app(AwsCloud(), audit_log, NoCluster, lambda: is_standing_by).test_client()

    @staticmethod
    def review(new, old=None, user="ada", **more):
        group, _, version = (new or old)["apiVersion"].partition("/")
        request = {
            "uid": "1234",
            "kind": {"group": group, "version": version, "kind": (new or old)["kind"]},
            "operation": "DELETE" if new is None else "UPDATE" if old else "CREATE",
            "userInfo": {"username": user, "groups": ["platform"]},
            "object": new,
            "oldObject": old,
            **more,
        }
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    def answer(self, *objects, **more):
        response = self.http.post("/admit", json=self.review(*objects, **more))
        assert response.status_code == 200
        return response.json["response"]

    def admitted(self, new, old=None, **more):
        answer = self.answer(new, old, **more)
        assert answer["allowed"], answer
        return jsonpatch.apply_patch(new, json.loads(base64.b64decode(answer.get("patch", "W10="))))

    @property
    def record(self):
        return json.loads(self.lines[-1])


@pytest.fixture(scope="session")
def webhook():
    return Webhook()


@pytest.fixture(scope="session")
def standing_by():
    return Webhook(is_standing_by=True)
