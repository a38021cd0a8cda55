groups:
  - name: gpuslice
    rules:
      - alert: GpusliceSliceNotEnforced
        expr: gpuslice_slice_unenforced == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has loaded no guest, so it sees no device"
      - alert: GpusliceDeviceUnhealthy
        expr: gpuslice_device_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.UUID }} on {{ $labels.instance }} is not offered to pods"
      - alert: GpusliceSliceDamaged
        expr: gpuslice_damaged_slices > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has slices whose files it cannot mend; its log names them"
      - alert: GpusliceSliceAtItsLimit
        expr: increase(gpuslice_slice_refused_allocations_total[10m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.slice }} keeps meeting its memory limit"
      - alert: GpusliceNodeDown
        expr: up{job="gpuslice"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so no new pod there gets a slice"
