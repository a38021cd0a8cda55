# The image that the Helm chart runs: podman build -t gpuslice:0.2.0 .
FROM debian:12 AS build
COPY CMakeLists.txt LICENSE /source/
COPY packaging /source/packaging
COPY scripts /source/scripts
COPY src /source/src
WORKDIR /source
RUN scripts/setup build node \
 && scripts/build build -DGPUSLICE_NODE=ON \
 && cmake --install build --prefix /opt/gpuslice

FROM debian:12
# PoCL is for --allow-cpu, and clinfo for the examples.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libgrpc++1.51 libprotobuf32 \
      libcpp-httplib0.11 ocl-icd-libopencl1 pocl-opencl-icd clinfo \
 && rm -r /var/lib/apt/lists \
 && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
COPY --from=build /opt/gpuslice /opt/gpuslice
# NVIDIA's runtime reads the first two, and mounts the driver.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility HOME=/tmp PATH=/opt/gpuslice/bin:/usr/bin
CMD ["gpuslice-node", "device-plugin"]
