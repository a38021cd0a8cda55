# For `pip install` from source. The wheel puts bin/, lib/ and share/ under the environment's own prefix.
set(bin_dir "${SKBUILD_SCRIPTS_DIR}")
set(data_root "${SKBUILD_DATA_DIR}/")

find_package(Python REQUIRED)
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as it; print(*it.__path__, end='', sep=';')"
                OUTPUT_VARIABLE nvidia_dirs COMMAND_ERROR_IS_FATAL ANY)
list(GET nvidia_dirs 0 nvidia_dir)
set(GPUSLICE_NVIDIA_INCLUDE "${nvidia_dir}/include")

# Only headers and static libraries are needed, so Debian's packages are unpacked here, which takes no root.
set(unpacked "${PROJECT_BINARY_DIR}/headers")
execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/setup" --unpack "${unpacked}" COMMAND_ERROR_IS_FATAL ANY)
list(PREPEND CMAKE_PREFIX_PATH "${unpacked}/usr")
include_directories(SYSTEM "${unpacked}/usr/include")
