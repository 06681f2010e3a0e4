"""CRDs like those of a cluster that already runs Karpenter v1: one version, its required fields and its defaults.

They are Rabbet's own, narrowed by the rules that Karpenter documents. Karpenter's files themselves are not used.
"""

from scripts.make_crds import KINDS, definition


def strict_crds():
    """NodePool, EC2NodeClass and NodeClaim. Applied over Rabbet's CRDs, they replace them."""
    crds = {kind.name: definition(kind) for kind in KINDS[:3]}
    for crd in crds.values():
        crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["name"] == "v1"]
        _narrow_conditions(_at(_root(crd), "status", "conditions")["items"])
    _narrow_pool(_at(_root(crds["NodePool"]), "spec"))
    _narrow_class(_root(crds["EC2NodeClass"]))
    return list(crds.values())


def _root(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def _at(schema, *path):
    for key in path:
        schema = schema["properties"][key]
    return schema


def _rule(schema, rule, message):
    schema.setdefault("x-kubernetes-validations", []).append({"rule": rule, "message": message})


def _narrow_conditions(condition):
    condition["required"] = ["type", "status", "reason", "message", "lastTransitionTime"]
    _at(condition, "reason").update(minLength=1, maxLength=1024, pattern="^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$")
    _at(condition, "message")["maxLength"] = 32768


def _narrow_pool(spec):
    node, disruption = _at(spec, "template", "spec"), _at(spec, "disruption")
    reference = _at(node, "nodeClassRef")
    del spec["x-kubernetes-validations"], reference["x-kubernetes-validations"]
    del node["properties"]["kubelet"], node["properties"]["resources"]
    del reference["properties"]["apiVersion"], disruption["properties"]["expireAfter"]
    reference["required"] = ["group", "kind", "name"]
    for field in ("group", "kind"):
        _rule(reference, f"self.{field} != ''", f"{field} may not be empty")
        _rule(reference, f"self.{field} == oldSelf.{field}", f"{field} is immutable")
    _at(node, "expireAfter")["default"] = "720h"
    disruption.update(required=["consolidateAfter"], default={"consolidateAfter": "0s"})
    _at(disruption, "budgets")["default"] = [{"nodes": "10%"}]
    policy = _at(disruption, "consolidationPolicy")
    policy["enum"].remove("WhenUnderutilized")
    policy["default"] = "WhenEmptyOrUnderutilized"


def _narrow_class(root):
    spec, status = _at(root, "spec"), _at(root, "status")
    spec["required"].append("amiSelectorTerms")
    _at(spec, "amiSelectorTerms")["minItems"] = 1
    _at(spec, "amiFamily")["enum"].remove("Ubuntu")
    _rule(_at(spec, "tags"), "!('eks:eks-cluster-name' in self)", "this tag is reserved")
    for field in ("kubeReserved", "systemReserved"):
        _at(spec, "kubelet", field)["additionalProperties"] = {"type": "string"}
    _at(status, "subnets")["items"]["required"] = ["id", "zone"]
    _at(status, "securityGroups")["items"]["required"] = ["id"]
    _at(status, "amis")["items"]["required"] = ["id", "requirements"]
