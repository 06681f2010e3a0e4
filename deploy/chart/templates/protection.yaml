{{- /* The API server enforces this itself, so it holds while the webhook is down. */}}
{{- if and (not .Values.observe) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $metadata := include "rabbet.metadata" (dict "root" $ "component" "webhook" "name" "rabbet-protect" "clusterWide" true) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [karpenter.sh]
        apiVersions: [v1, v1beta1]
        resources: [nodepools]
        operations: [DELETE]
      - apiGroups: [karpenter.k8s.aws]
        apiVersions: [v1, v1beta1]
        resources: [ec2nodeclasses]
        operations: [DELETE]
  matchConditions:
    - name: is-protected
      expression: dyn(oldObject).metadata.?annotations[?'rabbet.sh/protect'].orValue('') == 'true'
    {{- include "rabbet.isOurs" (dict) | nindent 4 }}
  validations:
    - expression: has(dyn(oldObject).metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: >-
        request.kind.kind + ' ' + oldObject.metadata.name + ' is protected by the annotation rabbet.sh/protect; ' +
        'to delete it, first run: kubectl annotate ' + request.kind.kind.lowerAscii() + ' ' + oldObject.metadata.name +
        ' rabbet.sh/protect-'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: rabbet-protect
  validationActions: [Deny]
{{- end }}
