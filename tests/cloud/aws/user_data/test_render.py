import email
import json
import re
import shlex
import subprocess
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.taints import Taint
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, Family
from rabbet.cloud.aws.user_data.bootstrap import Cluster, UserDataError
from rabbet.cloud.aws.user_data.render import check_user_data, render_user_data

CLUSTER = Cluster("demo", "https://127.0.0.1:6443", "Q0E=", "10.100.0.0/16", "10.100.0.10")
AWKWARD = [
    "it's",
    'say "hi"',
    "two words",
    "$(touch made)",
    "`touch made`",
    "a;b&c|d>made",
    "back\\",
    "--//",
    "y",
    "1e3",
    "né\u2019",
]
TEXT = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters=","), max_size=12)
KUBELET = Kubelet(
    ("fd00::a",),
    pods_per_core=4,
    kube_reserved=(("cpu", "1"),),
    system_reserved=(("memory", "1Gi"),),
    eviction_hard=(("memory.available", "5%"), ("nodefs.available", "1Gi")),
    eviction_soft=(("memory.available", "1Gi"),),
    eviction_soft_grace_period=(("memory.available", "1m"),),
    eviction_max_pod_grace_period=0,
    image_gc_high_threshold_percent=80,
    image_gc_low_threshold_percent=60,
    cpu_cfs_quota=False,
)
OWN_MIME = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: text/x-shellscript; charset="utf-8"

#!/bin/bash
From here: né
--//
Content-Type: text/cloud-config
Content-Transfer-Encoding: base64

cGFja2FnZXM6IFtqcV0=
--//--
"""


def render(family, own="", value="v", kubelet=None, **spec):
    labels = {"team": value, "node-role.kubernetes.io/x": "y", "k8s.io/x": "y", "notk8s.io/x": "y"}
    spec = ClassSpec(family, user_data=own, **spec)
    return render_user_data(spec, CLUSTER, kubelet or Kubelet(), 17, labels, [Taint("gpu", "NoSchedule", value)])


def parts(text):
    message = email.message_from_bytes(text.encode())
    assert not message.defects
    return [(part.get_content_type(), part.get_payload(decode=True).decode()) for part in message.get_payload()]


def flags(text):
    return dict(word.removeprefix("--").split("=", 1) for word in shlex.split(text))


def label_flag(value):
    return f"karpenter.sh/do-not-sync-taints=true,notk8s.io/x=y,team={value}"


@pytest.fixture
def run(tmp_path):
    """Runs the last part against a bootstrap.sh that records its arguments."""
    recorder = tmp_path / "bootstrap.sh"
    recorder.write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    recorder.chmod(0o755)

    def run(text):
        script = parts(text)[-1][1].replace("/etc/eks/bootstrap.sh", str(recorder))
        output = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
        assert list(tmp_path.iterdir()) == [recorder]
        name, *words = output.decode().split("\0")[:-1]
        return {"name": name, **dict(zip(words[::2], words[1::2], strict=True))}

    return run


@pytest.mark.parametrize("family", [Family.AL2, Family.UBUNTU])
def test_labels_and_taints_reach_bootstrap_sh_as_text(run, family):
    for value in AWKWARD:
        given_flags = flags(run(render(family, value=value))["--kubelet-extra-args"])
        assert given_flags == {
            "node-labels": label_flag(value),
            "register-with-taints": f"gpu={value}:NoSchedule,karpenter.sh/unregistered:NoExecute",
            "max-pods": "17",
        }


def test_every_setting_reaches_bootstrap_sh(run):
    options = run(render(Family.AL2, kubelet=KUBELET, instance_store_raid0=True))
    extra = options.pop("--kubelet-extra-args")
    assert options == {
        "name": "demo",
        "--apiserver-endpoint": CLUSTER.endpoint,
        "--b64-cluster-ca": "Q0E=",
        "--dns-cluster-ip": "fd00::a",
        "--ip-family": "ipv6",
        "--use-max-pods": "false",
        "--local-disks": "raid0",
    }
    assert "'" not in extra, "bootstrap.sh puts the flags between single quotes"
    assert flags(extra).items() >= {
        ("pods-per-core", "4"),
        ("kube-reserved", "cpu=1"),
        ("system-reserved", "memory=1Gi"),
        ("eviction-hard", "memory.available<5%,nodefs.available<1Gi"),
        ("eviction-soft", "memory.available<1Gi"),
        ("eviction-soft-grace-period", "memory.available=1m"),
        ("eviction-max-pod-grace-period", "0"),
        ("image-gc-high-threshold", "80"),
        ("image-gc-low-threshold", "60"),
        ("cpu-cfs-quota", "false"),
    }


@settings(max_examples=60)
@given(st.sampled_from(AWKWARD) | TEXT.filter(bool))
def test_any_text_survives_yaml_toml_and_powershell(value):
    kubelet = yaml.safe_load(parts(render(Family.AL2023, value=value))[-1][1])["spec"]["kubelet"]
    assert flags(kubelet["flags"][0]) == {"node-labels": label_flag(value)}
    assert kubelet["config"]["registerWithTaints"][0] == {"key": "gpu", "value": value, "effect": "NoSchedule"}

    table = tomllib.loads(render(Family.BOTTLEROCKET, value=value))["settings"]["kubernetes"]
    assert (table["node-labels"]["team"], table["node-taints"]["gpu"]) == (value, [f"{value}:NoSchedule"])

    quote = "['\u2018-\u201b]"
    script = render(Family.WINDOWS_2022, value=value)
    literal = re.search(rf"-KubeletExtraArgs '((?:{quote}{{2}}|(?!{quote}).)*)' -DNSClusterIP '10.100.0.10'\n", script)
    assert flags(re.sub(f"({quote}){quote}", r"\1", literal[1]))["node-labels"] == label_flag(value)


@pytest.mark.parametrize("value", ["a,b=c", "a\nb"])
def test_text_that_a_flag_cannot_hold_is_refused(value):
    with pytest.raises(UserDataError, match="--node-labels"):
        render(Family.AL2, value=value)


def test_the_node_config_holds_every_setting():
    text = parts(render(Family.AL2023, value="y", kubelet=KUBELET, instance_store_raid0=True))[-1][1]
    assert 'value: "y"' in text, "nodeadm would read a bare y as true"
    spec = yaml.safe_load(text)["spec"]
    assert spec["cluster"] == {
        "name": "demo",
        "apiServerEndpoint": CLUSTER.endpoint,
        "certificateAuthority": "Q0E=",
        "cidr": "10.100.0.0/16",
    }
    assert spec["instance"] == {"localStorage": {"strategy": "RAID0"}}
    del spec["kubelet"]["config"]["registerWithTaints"]
    assert spec["kubelet"]["config"] == {
        "clusterDNS": ["fd00::a"],
        "maxPods": 17,
        "podsPerCore": 4,
        "kubeReserved": {"cpu": "1"},
        "systemReserved": {"memory": "1Gi"},
        "evictionHard": {"memory.available": "5%", "nodefs.available": "1Gi"},
        "evictionSoft": {"memory.available": "1Gi"},
        "evictionSoftGracePeriod": {"memory.available": "1m"},
        "evictionMaxPodGracePeriod": 0,
        "imageGCHighThresholdPercent": 80,
        "imageGCLowThresholdPercent": 60,
        "cpuCFSQuota": False,
    }


@pytest.mark.parametrize(
    ("own", "kind"),
    [
        ('#!/bin/bash\necho "a: b"\n--//\n', "text/x-shellscript"),
        ("echo né\n", "text/x-shellscript"),
        ("#cloud-config\npackages: [jq]\n", "text/cloud-config"),
        ("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", "application/node.eks.aws"),
        (json.dumps({"kind": "NodeConfig"}), "application/node.eks.aws"),
    ],
)
def test_the_user_s_text_comes_first_unchanged_and_ours_last(own, kind):
    first, last = parts(render(Family.AL2023, "\ufeff\n" + own))
    assert (first, last[0]) == ((kind, own), "application/node.eks.aws")


@pytest.mark.parametrize("family", [Family.AL2, Family.AL2023])
@pytest.mark.parametrize("own", [OWN_MIME, OWN_MIME.replace("\n", "\r\n"), OWN_MIME.removesuffix("--//--\n")])
def test_the_user_s_mime_parts_are_kept(family, own):
    assert parts(render(family, own))[:-1] == [
        ("text/x-shellscript", "#!/bin/bash\nFrom here: né"),
        ("text/cloud-config", "packages: [jq]"),
    ]


def test_bottlerocket_keeps_the_user_s_settings_except_those_that_decide_the_join():
    own = """
    [settings.kubernetes]
    cluster-name = "other"
    allowed-unsafe-sysctls = ["net.*"]
    node-labels = {team = "theirs", extra = "kept"}
    node-taints = {old = ["x:NoSchedule"]}
    [settings.host-containers.admin]
    enabled = true
    """
    found = tomllib.loads(render(Family.BOTTLEROCKET, own, kubelet=KUBELET, instance_store_raid0=True))["settings"]
    table = found["kubernetes"]
    assert (table["cluster-name"], table["max-pods"], table["allowed-unsafe-sysctls"]) == ("demo", 17, ["net.*"])
    assert table["node-labels"].items() >= {("team", "v"), ("extra", "kept")}
    assert table["node-taints"] == {"gpu": ["v:NoSchedule"], "karpenter.sh/unregistered": [":NoExecute"]}
    assert (table["eviction-hard"]["memory.available"], table["cpu-cfs-quota-enforced"]) == ("5%", False)
    assert found["host-containers"] == {"admin": {"enabled": True}}
    assert found["bootstrap-commands"]["000-mount-instance-storage"]["commands"][0][-1] == "init"


@pytest.mark.parametrize("own", ["Write-Host hi", "<powershell>\nWrite-Host hi\n</powershell>\n"])
def test_windows_runs_the_user_s_script_first_in_one_block(own):
    lines = render(Family.WINDOWS_2019, own).splitlines()
    assert (lines[:2], lines[-1], len(lines)) == (["<powershell>", "Write-Host hi"], "</powershell>", 5)


def test_custom_user_data_is_untouched():
    assert render(Family.CUSTOM, "\n anything ") == "\n anything "


@pytest.mark.parametrize(
    ("family", "own", "words"),
    [
        (Family.BOTTLEROCKET, "#!/bin/bash\necho hi", "TOML"),
        (Family.BOTTLEROCKET, "settings = 1", "[settings]"),
        (Family.BOTTLEROCKET, "a = " + "[" * 5000, "nested"),
        (Family.AL2, OWN_MIME.replace('"//"', '"other"'), "boundary"),
        (Family.AL2023, "apiVersion: node.eks.aws/v1alpha1\nspec: [\n", "YAML at line 3"),
        (Family.WINDOWS_2022, "a</powershell>", "without tags"),
        (Family.AL2, "#" * 15500, "16,384"),
        (Family.CUSTOM, "é" * 8193, "16,386 bytes"),
        (Family.CUSTOM, "\ud800", "Unicode"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_user_data_that_cannot_work_is_explained(family, own, words):
    assert words in check_user_data(ClassSpec(family, user_data=own))


PIECES = st.sampled_from(
    [*OWN_MIME.splitlines(True), "Content-Type: message/rfc822\n", "a = 1\n", "[settings]\n", "- &a [*a]\n"]
)


@given(st.sampled_from(Family), st.lists(PIECES | st.text(max_size=4), max_size=10).map("".join))
def test_any_user_data_is_either_merged_or_explained(family, own):
    if check_user_data(ClassSpec(family, user_data=own)) is None and family in (Family.AL2, Family.AL2023):
        message = email.message_from_string(render(family, own))
        assert "karpenter.sh/unregistered" in message.get_payload()[-1].get_payload()


def test_settings_that_would_stop_bottlerocket_s_boot_are_left_out():
    own = """
    [settings.kubernetes]
    kube-api-qsp = 30
    reserved-cpus = "0"
    static-pods.agent = {enabled = true, manifset = "e30="}
    """
    table = tomllib.loads(render(Family.BOTTLEROCKET, own))["settings"]["kubernetes"]
    assert "kube-api-qsp" not in table
    assert (table["reserved-cpus"], table["static-pods"]) == ("0", {"agent": {"enabled": True}})


@pytest.mark.parametrize(
    ("version", "image", "names_folders"),
    [
        ("latest", "", False),
        ("v1.46.0", "", False),
        ("1.100.2", "", False),
        ("v1.45.9", "", True),
        (None, "bottlerocket-aws-k8s-1.33-x86_64-v1.46.0-431fe75a", False),
        (None, "bottlerocket-aws-k8s-1.33-x86_64-v1.9.2-431fe75a", True),
        (None, "hardened-v2.0.0", True),
    ],
)
def test_bottlerocket_binds_every_folder_to_the_local_disks_where_its_release_can(version, image, names_folders):
    spec = ClassSpec(Family.BOTTLEROCKET, version and Alias(Family.BOTTLEROCKET, version), instance_store_raid0=True)
    found = tomllib.loads(render_user_data(spec, CLUSTER, Kubelet(), 17, {}, (), image))["settings"]
    bind = found["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1]
    assert (bind[2], "--dirs" in bind) == ("bind", names_folders)
