"""User data that a node would not run is warned of, and user data that it would run is not."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.user_data.checks import user_data_warnings
from rabbet.cloud.aws.user_data.kubelet_reserved import effective_kubelet
from testkit.manifest_builders import REQUIREMENTS, images, node_class, pool, requirement
from tests.admission.test_review import verdict_on

AL2, AL2023, ROCKET, WINDOWS, CUSTOM = "AL2", "AL2023", "Bottlerocket", "Windows2022", "Custom"
SHELL, NODEADM, CLOUD = 'text/x-shellscript; charset="us-ascii"', "application/node.eks.aws", "text/cloud-config"
SCRIPT = "#!/bin/bash -xe\necho hunter2 > /etc/token\n"
CONFIG = (
    "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet:\n    config:\n      registryPullQPS: 20\n"
)
COMMANDS = "runcmd:\n- echo hunter2\n"
TOML = "[settings.kubernetes]\nkube-api-qps = 30\n"


def multipart(*parts, boundary="B"):
    body = "".join(
        f"--{boundary}\n" + (f"Content-Type: {kind}\n" if kind else "") + f"\n{text}\n" for kind, text in parts
    )
    return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{boundary}"\n\n{body}--{boundary}--\n'


def encoded(text):
    return base64.encodebytes(text.encode()).decode()


def warnings(family, text):
    verdict = verdict_on(node_class(images({"id": "ami-0123456789abcdef0"}, family=family) | {"spec.userData": text}))
    assert verdict.problems == ()
    return [str(each) for each in verdict.warnings]


BOTH = multipart((SHELL, SCRIPT), (NODEADM, CONFIG))
NOT_RUN = [
    *((family, "yum install -y hunter2\n", "no #! line") for family in (AL2, AL2023, CUSTOM)),
    *((family, "# set up\n" + SCRIPT, "before #!") for family in (AL2, AL2023, CUSTOM)),
    *((family, encoded(SCRIPT), "base64") for family in (AL2, AL2023, WINDOWS, CUSTOM)),
    *((family, COMMANDS, "exactly #cloud-config") for family in (AL2, AL2023, CUSTOM)),
    *((family, TOML, "Bottlerocket's TOML") for family in (AL2, AL2023, WINDOWS)),
    *((family, "# parts\n" + BOTH, "before its MIME headers") for family in (AL2, AL2023, CUSTOM)),
    (CUSTOM, "\ufeff" + SCRIPT, "byte order mark"),
    (CUSTOM, "\n" + SCRIPT, "before #!"),
    (AL2, multipart((SHELL, "\n" + SCRIPT)), "part 1 has text, a blank"),
    (AL2023, multipart((SHELL, "\ufeff" + SCRIPT)), "byte order mark"),
    (AL2023, "#!bin/bash\nls\n", "Linux cannot run"),
    (AL2023, "#!/bin/bash -euo pipefail\nls\n", "Linux cannot run"),
    (AL2023, SCRIPT.replace("\n", " "), "Linux cannot run"),
    (AL2023, SCRIPT + "---\n" + CONFIG, "its own MIME part"),
    (AL2023, "#!/bin/bash\n/etc/eks/bootstrap.sh demo\n", "bootstrap.sh"),
    (AL2023, "<powershell>\nls\n</powershell>", "a Windows script"),
    (AL2023, BOTH.replace(f"{NODEADM}\n\n", f"{NODEADM}\n"), "part 2 has no blank line"),
    (AL2023, BOTH.replace(f"{SHELL}\n\n", f"{SHELL}\n"), "part 1 has no blank line"),
    (AL2023, BOTH.replace('"B"\n\n', '"B"\n'), "no blank line after its MIME headers"),
    (AL2023, BOTH.replace("--B\n", "--B\n\n", 1), "headers below a blank line"),
    (AL2023, BOTH.replace("--B\n", "", 1), "before its first boundary"),
    (AL2023, BOTH.replace(f"--B\nContent-Type: {NODEADM}", f"--C\nContent-Type: {NODEADM}"), "declared boundary"),
    (AL2023, BOTH.replace(f"--B\nContent-Type: {NODEADM}", f"--B--\nContent-Type: {NODEADM}"), "after its closing"),
    (AL2023, BOTH.replace("--B--", "--C--"), "declared boundary"),
    (AL2023, BOTH.replace('Content-Type: multipart/mixed; boundary="B"\n', ""), "declared boundary"),
    (AL2023, BOTH.replace('"us-ascii"', '"us-ascii'), "cannot parse"),
    (AL2023, multipart(("text/x-shell-script", SCRIPT)), "use text/x-shellscript"),
    (AL2023, multipart(("application/yaml", CONFIG)), f"use {NODEADM}"),
    (AL2023, multipart((None, CONFIG)), "nodeadm does not see"),
    (AL2023, multipart((SHELL, CONFIG)), "nodeadm does not see"),
    (AL2023, multipart((NODEADM, SCRIPT)), "is a shell script"),
    (AL2023, multipart((CLOUD, SCRIPT)), "typed as cloud-config"),
    (AL2023, multipart((CLOUD, CONFIG)), "typed as cloud-config"),
    (AL2023, multipart((None, COMMANDS)), "not typed as cloud-config"),
    (AL2023, multipart((CLOUD, COMMANDS), (CLOUD, COMMANDS)), 'replaces the "runcmd"'),
    (AL2023, multipart(*[(f'{SHELL}\nContent-Disposition: attachment; filename="a"', SCRIPT)] * 2), "same filename"),
    (AL2023, multipart(('multipart/mixed; boundary="C"', f"--C\nContent-Type: {NODEADM}\n\n{CONFIG}--C--")), "nested"),
    (AL2023, CONFIG.replace("v1alpha1", "v1"), "write apiVersion"),
    (AL2023, CONFIG.replace("NodeConfig", "Nodeconfig"), "write apiVersion"),
    (AL2023, CONFIG.replace("kubelet", "kublet"), "did you mean `kubelet`"),
    (AL2023, CONFIG.replace("QPS", "Qps"), "did you mean `registryPullQPS`"),
    (AL2023, CONFIG + "    flags: --v=2\n", "make it a list"),
    (AL2023, CONFIG + "---\n" + CONFIG, "only the first"),
    (AL2023, CONFIG + "      maxPods: 42\n", "spec.kubelet.maxPods"),
    (AL2023, multipart((NODEADM, CONFIG + " [")), "not a valid YAML"),
    (AL2023, "#cloud-config\nruncmd: [\n", "valid YAML"),
    (AL2023, "#cloud-config\nwrite-files: []\n", "did you mean `write_files`"),
    (AL2023, "#cloud-config packages: [jq]\n", "line breaks"),
    (AL2, CONFIG, "AL2 nodes do not read"),
    (AL2, BOTH, "part 2 is a NodeConfig"),
    (ROCKET, '#!/bin/bash\nTOKEN="hunter2"\n', "is a shell script"),
    (ROCKET, TOML.replace("qps", "qsp"), '"settings.kubernetes.kube-api-qsp", an unknown setting that is left out'),
    (ROCKET, TOML.replace("settings.", ""), "outside [settings]"),
    (ROCKET, TOML.replace("kubernetes", "kubernets"), "did you mean `kubernetes`"),
    (ROCKET, TOML.replace("30", '"30"'), "make it a number"),
    (ROCKET, '[settings.kubernetes.eviction-hard]\nmemory.available = "5%"\n', "in quotes"),
    (ROCKET, TOML + "max-pods = 110\n", "spec.kubelet.maxPods"),
    (WINDOWS, SCRIPT, "run it as PowerShell"),
    (WINDOWS, "sudo yum install -y jq\n", "another shell"),
    (WINDOWS, "<script>\ndir\n</script>", "EC2Launch tags"),
    (WINDOWS, "version: 1.0\ntasks:\n- task: executeScript\n", "EC2Launch's YAML"),
    (WINDOWS, "Write-Host hi\nexit 0\n", "ends with exit"),
    (CUSTOM, "<powershell>\nls\n", "add both tags"),
    (CUSTOM, "\n" + BOTH, "before its MIME headers"),
    (CUSTOM, BOTH.removeprefix("MIME-Version: 1.0\n"), "no MIME-Version"),
    (CUSTOM, BOTH.removesuffix("--B--\n"), "no closing boundary"),
    (CUSTOM, BOTH.replace('"B"', '"C"'), "boundary"),
    (CUSTOM, TOML.replace("qps", "qsp"), "stops Bottlerocket's boot"),
]
RUN = [
    *(
        (family, text)
        for family in (AL2, AL2023, CUSTOM)
        for text in (
            SCRIPT,
            SCRIPT.replace("\n", "\r\n"),
            "#!/usr/bin/env python3\nprint(1)\n",
            f"#!/bin/sh\ncat > /etc/eks/more.yaml <<EOF\n{CONFIG}EOF\n",
            f"#!/bin/sh\necho '\n{CONFIG}' > /etc/eks/more.yaml\n",
            "#cloud-config\n" + COMMANDS,
            "#cloud-boothook\n" + SCRIPT,
            "## template: jinja\n" + SCRIPT,
            "#include\nhttps://127.0.0.1/more\n",
            "# nothing yet\n",
            multipart((CLOUD, COMMANDS), (None, SCRIPT), (SHELL, SCRIPT), boundary="==//=="),
            multipart((f"{SHELL}\nContent-Transfer-Encoding: base64", encoded(SCRIPT))),
            multipart((CLOUD, COMMANDS), (CLOUD, COMMANDS + "merge_how: list(append)+dict(recurse_array)\n")),
            multipart((SHELL, SCRIPT)).replace("\n\n", "\n\nThis is a multi-part message in MIME format.\n", 1),
        )
    ),
    *((family, text) for family in (AL2023, CUSTOM) for text in (CONFIG, f"---\n{CONFIG}---\n", BOTH)),
    (AL2023, "\ufeff\n" + SCRIPT),
    (AL2023, BOTH.replace("\n", "\r\n")),
    (AL2023, multipart((NODEADM, encoded(CONFIG)))),
    (AL2, multipart(("text/cloud-boothook", "cloud-init-per once name echo\n"))),
    (ROCKET, TOML + 'reserved-cpus = "0-1"\n[settings.host-containers.admin]\nenabled = true\n'),
    (WINDOWS, "<powershell>\nif ($bad) {\n  exit 1\n}\nWrite-Host hi\n</powershell>"),
    (WINDOWS, f"Set-Content a.sh @'\n{SCRIPT}'@\n"),
    (CUSTOM, TOML),
    (CUSTOM, "<powershell>\nls\n</powershell>\n<persist>true</persist>"),
    (CUSTOM, '{"ignition": {"version": "3.4.0"}}'),
    (CUSTOM, "version: v1alpha1\nmachine:\n  type: worker\n"),
]


@pytest.mark.parametrize(("family", "text", "words"), NOT_RUN, ids=[f"{case[0]} {case[2]}" for case in NOT_RUN])
def test_user_data_that_would_not_run_gets_one_warning_with_a_fix_and_none_of_its_secrets(family, text, words):
    (warning,) = warnings(family, text)
    assert warning.startswith("spec.userData: ")
    assert words in warning
    assert "; " in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(("family", "text"), RUN, ids=[f"{case[0]} {case[1][:16]!a}" for case in RUN])
def test_user_data_that_runs_gets_no_warning(family, text):
    assert warnings(family, text) == []


LINES = sorted({line for _, text, _ in NOT_RUN for line in text.splitlines(True)} | {"- &a [*a]\n", "? [a]\n: b\n"})


@given(
    st.sampled_from(Family),
    st.sampled_from(["", CONFIG, TOML, BOTH.removesuffix("--B--\n")]),
    st.lists(st.sampled_from(LINES) | st.text(max_size=4), max_size=10).map("".join),
)
def test_any_text_can_be_judged_and_sized(family, start, rest):
    spec = ClassSpec(family, user_data=start + rest)
    assert all("; " in each for each in user_data_warnings(spec))
    assert effective_kubelet(spec, spec.kubelet).eviction_soft == ()


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("node.kubernetes.io/instance-family", "karpenter.k8s.aws/instance-family"),
        ("eks.amazonaws.com/instance-category", "karpenter.k8s.aws/instance-category"),
        ("karpenter.io/capacity-type", "karpenter.sh/capacity-type"),
        ("instance-size", "karpenter.k8s.aws/instance-size"),
        ("example.com/instance-family", None),
        ("node-role.kubernetes.io/worker", None),
    ],
)
def test_a_well_known_label_in_the_wrong_domain_is_warned_of(key, meant):
    found = verdict_on(pool({REQUIREMENTS: [requirement(key, "In", "r6i")]})).warnings
    assert [each.fix for each in found] == ([f"did you mean `{meant}`?"] if meant else [])
