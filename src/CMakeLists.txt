add_library(gpuslice_core STATIC
  base/clock.cpp base/delegation.cpp base/detach.cpp base/device.cpp base/error.cpp base/format.cpp base/host_memory.cpp
  base/installation.cpp base/kept_file.cpp base/posix.cpp base/program.cpp base/text.cpp base/units.cpp base/users.cpp
  sched/backlog.cpp sched/fair_share.cpp sched/load_estimator.cpp sched/masks.cpp sched/peers.cpp sched/scheduler.cpp
  state/environment.cpp state/ledger.cpp state/members.cpp state/meter.cpp state/mps_server.cpp state/record.cpp state/registry.cpp
  state/reservations.cpp state/shared_table.cpp state/slice_dir.cpp state/trace_ring.cpp state/use.cpp swap/allotment.cpp swap/residency.cpp)
target_include_directories(gpuslice_core PUBLIC .)
target_include_directories(gpuslice_core SYSTEM PUBLIC "${FMT_INCLUDE_DIR}")
target_link_libraries(gpuslice_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# The names under which a directory of guests links the real libraries.
set(real_cuda gpuslice-real-cuda)
set(real_nvml gpuslice-real-nvml)
set(real_amdsmi gpuslice-real-amdsmi)

add_library(gpuslice_vendor_headers INTERFACE)
target_include_directories(gpuslice_vendor_headers SYSTEM INTERFACE "${GPUSLICE_NVIDIA_INCLUDE}")
target_compile_definitions(gpuslice_vendor_headers INTERFACE
  CL_TARGET_OPENCL_VERSION=300 CL_USE_DEPRECATED_OPENCL_1_1_APIS CL_USE_DEPRECATED_OPENCL_1_2_APIS
  CL_ENABLE_BETA_EXTENSIONS GPUSLICE_REAL_CUDA="lib${real_cuda}.so" GPUSLICE_REAL_NVML="lib${real_nvml}.so"
  GPUSLICE_REAL_AMDSMI="lib${real_amdsmi}.so")

add_library(gpuslice_devices STATIC
  devices/asking.cpp devices/gauge.cpp devices/hsa/census.cpp devices/hsa/discovery.cpp devices/inventory.cpp
  devices/nvidia/discovery.cpp devices/opencl/census.cpp devices/opencl/discovery.cpp devices/pci.cpp
  devices/vulkan/census.cpp devices/vulkan/discovery.cpp)
target_compile_definitions(gpuslice_devices PRIVATE GPUSLICE_SYSTEM_LIBDIR="/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}")
target_link_libraries(gpuslice_devices PUBLIC gpuslice_core gpuslice_vendor_headers PRIVATE nlohmann_json::nlohmann_json)

add_library(gpuslice_measure STATIC
  measure/pattern.cpp measure/routes/cuda.cpp measure/routes/host.cpp measure/routes/hsa.cpp measure/routes/opencl.cpp
  measure/routes/vulkan.cpp measure/runner.cpp measure/statistics.cpp measure/topology.cpp)
target_link_libraries(gpuslice_measure PUBLIC gpuslice_devices)

add_library(gpuslice_config STATIC config/yaml_file.cpp)
target_link_libraries(gpuslice_config PUBLIC gpuslice_core ${yaml-cpp_library})

add_library(gpuslice_history STATIC history/database.cpp history/store.cpp)
target_link_libraries(gpuslice_history PUBLIC gpuslice_core ${sqlite3_library})

add_library(gpuslice_metrics STATIC metrics/page.cpp)
target_link_libraries(gpuslice_metrics PUBLIC gpuslice_core PRIVATE nlohmann_json::nlohmann_json)

add_library(gpuslice_admission STATIC
  admission/applicant.cpp admission/login.cpp admission/policy.cpp
  admission/change.cpp admission/claim.cpp admission/command.cpp admission/pod.cpp admission/posting.cpp
  admission/queue.cpp admission/records.cpp admission/request.cpp admission/room.cpp admission/settings.cpp
  admission/survey.cpp admission/two_threads.cpp admission/waiting.cpp)
target_link_libraries(gpuslice_admission PUBLIC gpuslice_config gpuslice_devices)

add_library(gpuslice_container STATIC container/cdi_spec.cpp container/edits.cpp)
target_compile_definitions(gpuslice_container PUBLIC GPUSLICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpuslice_container PUBLIC gpuslice_devices PRIVATE nlohmann_json::nlohmann_json)

# The command and the guests load on glibc 2.28, whichever they are built on; see compat.
add_library(gpuslice_old_glibc INTERFACE)
if(NOT GPUSLICE_SANITIZE)
  add_library(gpuslice_newer_calls OBJECT compat/newer_calls.cpp)
  target_link_libraries(gpuslice_old_glibc INTERFACE $<TARGET_OBJECTS:gpuslice_newer_calls> gpuslice_newer_calls)
  target_link_options(gpuslice_old_glibc INTERFACE
                      LINKER:--no-as-needed,--wrap=stat,--wrap=lstat,--wrap=fstat
                      LINKER:--wrap=_dl_find_object,--wrap=__libc_single_threaded)
  foreach(file libpthread.so.0 libdl.so.2)
    add_library(old_${file} SHARED compat/stub.cpp)
    set_target_properties(old_${file} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file})
    target_link_options(old_${file} PRIVATE LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/compat/${file}.map)
    target_link_libraries(gpuslice_old_glibc INTERFACE old_${file})
  endforeach()
endif()

add_executable(gpuslice
  cli/bench/baseline.cpp cli/bench/bench.cpp cli/bench/page.cpp cli/bench/records.cpp
  cli/bench/request.cpp cli/bench/tables.cpp cli/cdi.cpp cli/check/check.cpp cli/check/enforcement.cpp
  cli/check/identity.cpp cli/check/priority.cpp cli/check/probe.cpp cli/check/probe_process.cpp
  cli/devices.cpp cli/guests.cpp cli/hami.cpp cli/launch.cpp cli/main.cpp
  cli/ps.cpp cli/report.cpp cli/run.cpp cli/set.cpp cli/command_context.cpp cli/suspend.cpp
  cli/top/screen.cpp cli/top/snapshot.cpp cli/top/terminal.cpp cli/top/top.cpp cli/topology.cpp
  cli/trace/collector.cpp cli/trace/summary.cpp cli/waiters.cpp
  cli/ending.cpp cli/history.cpp cli/metrics.cpp cli/policy.cpp cli/stop.cpp cli/watcher.cpp
  cli/joining.cpp cli/login.cpp cli/login_limits.cpp cli/mps/daemon.cpp cli/mps/keeper.cpp
  cli/slurm/hooks.cpp cli/slurm/shards.cpp)
target_link_libraries(gpuslice PRIVATE gpuslice_admission gpuslice_container gpuslice_history gpuslice_measure
                      gpuslice_metrics ${event_extra_library} ${event_core_library} CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(gpuslice PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin" SKIP_BUILD_RPATH ON)
install(TARGETS gpuslice DESTINATION "${bin_dir}")

if(NOT GPUSLICE_SANITIZE)
  target_sources(gpuslice PRIVATE compat/command_calls.cpp)
  set_source_files_properties(compat/command_calls.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  target_link_libraries(gpuslice PRIVATE gpuslice_old_glibc)
  target_link_options(gpuslice PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:--wrap=__libc_start_main,--wrap=fstat64,--wrap=stat64,--wrap=lstat64
                      LINKER:--wrap=exp,--wrap=log,--wrap=pow,--wrap=arc4random,--wrap=arc4random_buf)

  # The container runtime runs it on the host, whose libraries we do not know.
  add_executable(gpuslice-hook container/hook.cpp)
  target_link_libraries(gpuslice-hook PRIVATE gpuslice_core nlohmann_json::nlohmann_json)
  target_link_options(gpuslice-hook PRIVATE -static)
  set_target_properties(gpuslice-hook PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/gpuslice")
  install(TARGETS gpuslice-hook DESTINATION "${data_root}lib/gpuslice")
  add_dependencies(gpuslice gpuslice-hook)
endif()

# A guest carries its own C++ runtime, exports only its entry points, is never unloaded, and finds what
# it depends on beside the link that it was loaded through.
function(add_guest target file)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE gpuslice_core gpuslice_vendor_headers gpuslice_old_glibc)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/guest/exports.map")
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                      LINKER:--version-script,${exports} LINKER:-Bsymbolic LINKER:-z,nodelete,-z,defs,-z,now)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file} LINK_DEPENDS "${exports}"
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/gpuslice"
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  add_dependencies(gpuslice ${target})
  install(TARGETS ${target} DESTINATION "${data_root}lib/gpuslice")
endfunction()

function(add_stand_in target file real)
  add_guest(${target} ${file} ${ARGN})
  add_library(${real} SHARED guest/link_stub.cpp)
  target_link_options(${target} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${target} PRIVATE gpuslice_preload ${real})
endfunction()

add_library(gpuslice_residency_client OBJECT guest/nvidia/swap/residency_client.cpp)
target_link_libraries(gpuslice_residency_client PRIVATE gpuslice_core gpuslice_vendor_headers)

add_guest(gpuslice_preload libgpuslice.so $<TARGET_OBJECTS:gpuslice_residency_client>
  guest/nvidia/rm/fixed_room.cpp guest/nvidia/rm/graphics.cpp guest/nvidia/rm/ioctl_hook.cpp guest/nvidia/rm/objects.cpp
  guest/nvidia/rm/rdma.cpp guest/nvidia/rm/time_slices.cpp guest/pacing/device_pacer.cpp guest/pacing/monitor.cpp
  guest/process/compat_driver.cpp guest/process/connect_hook.cpp guest/process/dlopen_hook.cpp guest/process/exec_hooks.cpp
  guest/process/getenv_hook.cpp guest/process/adoption.cpp guest/process/hsa_hook.cpp guest/process/library_choice.cpp
  guest/process/process_slice.cpp guest/process/signals.cpp guest/process/slice_files.cpp
  guest/process/slice_paths.cpp guest/process/trace.cpp guest/process/unreserved.cpp
  guest/process/dlsym_hook.cpp guest/process/restart.cpp guest/process/rpath.cpp guest/process/vulkan_drivers.cpp)
# A sanitizer installs its signal handlers before it can run instrumented code.
set_source_files_properties(guest/process/dlopen_hook.cpp guest/process/dlsym_hook.cpp guest/process/signals.cpp
                            PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all" SKIP_PRECOMPILE_HEADERS ON)

add_stand_in(gpuslice_cuda libcuda.so.1 ${real_cuda}
  guest/nvidia/cuda/context_handlers.cpp guest/nvidia/cuda/driver.cpp guest/nvidia/cuda/exports.cpp
  guest/nvidia/cuda/kernel_timer.cpp guest/nvidia/cuda/linger.cpp guest/nvidia/cuda/presence.cpp
  guest/nvidia/cuda/shared_memory.cpp guest/nvidia/cuda/stream_queue.cpp guest/nvidia/cuda/streams.cpp
  $<TARGET_OBJECTS:gpuslice_residency_client>
  guest/nvidia/swap/backing.cpp guest/nvidia/swap/chunks.cpp guest/nvidia/swap/handle_handlers.cpp
  guest/nvidia/swap/heap_handlers.cpp guest/nvidia/swap/heaps.cpp guest/nvidia/swap/mover.cpp
  guest/nvidia/swap/sharing.cpp guest/nvidia/swap/store.cpp guest/nvidia/swap/swap.cpp)
set_target_properties(gpuslice_cuda PROPERTIES INSTALL_RPATH "$ORIGIN:$ORIGIN/node")
add_stand_in(gpuslice_nvml libnvidia-ml.so.1 ${real_nvml} guest/nvidia/nvml/exports.cpp)
target_compile_options(gpuslice_nvml PRIVATE -Wno-deprecated-declarations)

add_guest(gpuslice_opencl libgpuslice-opencl.so
  guest/opencl/command_queue.cpp guest/opencl/kernel_timer.cpp guest/opencl/layer.cpp guest/opencl/memory.cpp
  guest/opencl/view.cpp)
target_link_libraries(gpuslice_opencl PRIVATE gpuslice_devices gpuslice_preload)

add_guest(gpuslice_vulkan libgpuslice-vulkan.so
  guest/vulkan/layer.cpp guest/vulkan/memory.cpp guest/vulkan/objects.cpp guest/vulkan/submit_queue.cpp
  guest/vulkan/view.cpp)
target_link_libraries(gpuslice_vulkan PRIVATE gpuslice_devices gpuslice_preload)
set(manifest_dir lib/gpuslice/vulkan/implicit_layer.d)
configure_file(guest/vulkan/gpuslice.json "${PROJECT_BINARY_DIR}/${manifest_dir}/gpuslice.json" COPYONLY)
install(FILES guest/vulkan/gpuslice.json DESTINATION "${data_root}${manifest_dir}")

add_guest(gpuslice_hsa libgpuslice-hsa.so guest/hsa/memory.cpp guest/hsa/queues.cpp guest/hsa/tool.cpp guest/hsa/view.cpp)
target_link_libraries(gpuslice_hsa PRIVATE gpuslice_devices gpuslice_preload)
add_stand_in(gpuslice_amdsmi libgpuslice-amdsmi.so ${real_amdsmi} guest/hsa/amdsmi.cpp)

# Each takes 100 MB and saves a second a file, so only the targets with many files have one.
set(common_headers <algorithm> <chrono> <filesystem> <fmt/format.h> <functional> <map> <memory> <mutex> <thread>)
foreach(part "" _admission _core _cuda _preload)
  target_precompile_headers(gpuslice${part} PRIVATE ${common_headers})
endforeach()
target_precompile_headers(gpuslice PRIVATE <nlohmann/json.hpp>)

if(GPUSLICE_NODE)
  add_subdirectory(node)
endif()
