groups:
  - name: highwaynet
    rules:
      - alert: GatesHaveDrifted
        expr: >
          abs(
            sum by (model, layer) (rate(highway_gate_mean_sum[15m]))
            / sum by (model, layer) (rate(highway_gate_mean_count[15m]))
            / max by (model, layer) (highway_gate_mean_at_export) - 1
          ) > 0.25
          and sum by (model, layer) (increase(highway_gate_mean_count[15m])) > 500
        for: 15m
        annotations:
          summary: "Layer {{ $labels.layer }} of {{ $labels.model }} opens unlike it did at export; check the inputs"
      - alert: VersionRefused
        expr: highway_refused_versions > 0
        for: 5m
        annotations:
          summary: "A version of {{ $labels.model }} failed to load; GET /v1/models/{{ $labels.model }} says why"
      - alert: Overloaded
        expr: sum by (model) (rate(highway_requests_total{status="503", route=~"predict|infer"}[5m])) > 0
        for: 5m
        annotations:
          summary: "Requests for {{ $labels.model }} are being refused; add workers or replicas"
