groups:
  - name: highwaynet
    rules:
      # It needs no labels, and stays quiet when only the mix of classes changes.
      # It never fires for a version with no usual_input in its metadata.
      - alert: UnusualInput # On KServe, a canary's rows would be lost among the others' without `revision`.
        expr: >
          sum by (model, revision) (increase(highway_unusual_rows_total[15m]))
          / sum by (model, revision) (increase(highway_checked_rows_total[15m])) > 0.1
          and sum by (model, revision) (increase(highway_checked_rows_total[15m])) > 100
        for: 5m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the rows for {{ $labels.model }} are unlike its data; check the inputs"
      - alert: PinNotFollowed
        expr: highway_pin_failed > 0
        for: 5m
        annotations:
          summary: "{{ $labels.model }} is not serving its pinned version; GET /v1/models/{{ $labels.model }} says why"
      - alert: VersionRefused
        expr: highway_refused_versions > 0
        for: 5m
        annotations:
          summary: "A version of {{ $labels.model }} failed to load; GET /v1/models/{{ $labels.model }} says why"
      - alert: Overloaded
        expr: sum by (model) (rate(highway_requests_total{status="503", route=~"predict|infer"}[5m])) > 0
        for: 5m
        annotations:
          summary: "Requests for {{ $labels.model }} get 503s; the log says why. If it is overload, add workers or replicas"
      - alert: PredictionLogDropping
        expr: rate(highway_prediction_log_rows_total{outcome="dropped"}[5m]) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} drops rows from its prediction log; the server's log says why"
