"""User data written by hand for each image family, so that the kubelets are tested apart from Rabbet's own."""

import base64

TAINT = "example.test/new"

_SCRIPT = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="B"

--B
Content-Type: text/x-shellscript

#!/bin/bash
# /etc/eks/bootstrap.sh runs in the next part; it's not run here
--B
Content-Type: text/x-shellscript

#!/bin/bash
/etc/eks/bootstrap.sh '{name}' --apiserver-endpoint '{endpoint}' --b64-cluster-ca '{ca}' \\
  --use-max-pods false \\
  --kubelet-extra-args '--node-labels="team=a,{label}=" --register-with-taints={taint}:NoSchedule --max-pods 12'
echo it's done
--B--
"""
_NODE_CONFIG = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="B"

--B
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet: {{config: {{maxPods: 99}}, flags: ["--node-labels=team=b,{label}="]}}
--B
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {{name: {name}, apiServerEndpoint: "{endpoint}", certificateAuthority: "{ca}", cidr: 127.200.0.0/24}}
  kubelet:
    config: {{maxPods: 12, registerWithTaints: [{{key: {taint}, effect: NoSchedule}}]}}
    flags: ['--node-labels="team=a"']
--B--
"""
_TOML = """[settings.kubernetes]
cluster-name = "{name}"
api-server = "{endpoint}"
cluster-certificate = "{ca}"
max-pods = 12
node-labels = {{team = "a", "{label}" = ""}}
node-taints = {{"{taint}" = [":NoSchedule"]}}
"""
_POWERSHELL = """<powershell>
[string]$Bootstrap = "$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1"
& $Bootstrap -EKSClusterName '{name}' -APIServerEndpoint "{endpoint}" -Base64ClusterCA {ca} `
  -KubeletExtraArgs '--node-labels="team=a,{label}=" --register-with-taints={taint}:NoSchedule --max-pods=12'
</powershell>"""
SAMPLES = {"al2": _SCRIPT, "ubuntu": _SCRIPT, "al2023": _NODE_CONFIG, "bottlerocket": _TOML, "windows": _POWERSHELL}


def user_data(family, endpoint, ca_pem, name="demo", label="empty", taint=TAINT):
    ca = base64.b64encode(ca_pem.encode()).decode()
    return SAMPLES[family].format(name=name, endpoint=endpoint, ca=ca, label=label, taint=taint)
