# 1 GiB and a quarter of a device's time, ahead of normal slices.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: server
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpuslice
            capacity:
              requests: {memory: 1Gi, compute: 25}
      config:
        - opaque:
            driver: gpuslice
            parameters: {priority: high}
---
apiVersion: v1
kind: Pod
metadata:
  name: server
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: gpu, resourceClaimTemplateName: server}
  containers:
    - name: main
      image: gpuslice:0.2.0  # any image with glibc 2.28 or later; this one has clinfo
      command: [clinfo, --prop, CL_DEVICE_GLOBAL_MEM_SIZE]
      resources:
        claims:
          - name: gpu
