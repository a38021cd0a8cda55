# One virtual device: with the default split, half of a GPU's memory and time.
apiVersion: v1
kind: Pod
metadata:
  name: half
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: gpuslice:0.2.0  # any image with glibc 2.28 or later; this one has clinfo
      command: [clinfo, --prop, CL_DEVICE_GLOBAL_MEM_SIZE]
      resources:
        limits:
          nvidia.com/gpu: 1
