# Health checks for certshift's resources. Add them to Argo CD with:
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd-health.yaml
data:
  resource.customizations.health.certshift.dev_ServiceCertificate: &check |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      local conditions = {}
      for _, condition in ipairs(status.conditions or {}) do
        conditions[condition.type] = condition
      end
      local ready, stalled = conditions.Ready, conditions.Stalled
      if ready and ready.status == "True" then
        return {status = "Healthy", message = status.reason or ready.message}
      elseif stalled and stalled.status == "True" then
        return {status = "Degraded", message = stalled.message}
      elseif ready then
        return {status = "Progressing", message = ready.message}
      end
    end
    return {status = "Progressing", message = "Waiting for the certshift operator"}
  resource.customizations.health.certshift.dev_ClusterAuthority: *check
