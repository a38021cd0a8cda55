find_package(PkgConfig REQUIRED)
pkg_check_modules(node_libraries REQUIRED IMPORTED_TARGET
  grpc++ protobuf libcrypto cpp-httplib)
find_program(protoc protoc REQUIRED)
find_program(grpc_plugin grpc_cpp_plugin REQUIRED)

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
foreach(name device_plugin dra pod_resources registration)
  set(sources "${generated}/${name}.pb.cc" "${generated}/${name}.grpc.pb.cc")
  add_custom_command(OUTPUT ${sources} DEPENDS api/${name}.proto
    COMMAND ${protoc} -I "${CMAKE_CURRENT_SOURCE_DIR}/api" --cpp_out "${generated}" --grpc_out "${generated}"
            --python_out "${generated}" --plugin=protoc-gen-grpc=${grpc_plugin} ${name}.proto)
  list(APPEND api_sources ${sources})
endforeach()
add_library(gpuslice_kubelet_api STATIC ${api_sources})
target_include_directories(gpuslice_kubelet_api SYSTEM PUBLIC "${generated}")
target_compile_options(gpuslice_kubelet_api PRIVATE -w -O0)
target_link_libraries(gpuslice_kubelet_api PUBLIC PkgConfig::node_libraries)

add_executable(gpuslice-node
  api_server.cpp claims.cpp container.cpp device_plugin.cpp dra.cpp driver_watch.cpp fleet.cpp http.cpp main.cpp
  metrics.cpp nvidia_spec.cpp options.cpp pod_slices.cpp pods.cpp quantity.cpp split.cpp tables.cpp unenforced.cpp
  webhook/asks.cpp webhook/server.cpp webhook/translation.cpp)
target_compile_options(gpuslice-node PRIVATE -O1)
target_precompile_headers(gpuslice-node PRIVATE ${common_headers} <nlohmann/json.hpp>)
target_link_libraries(gpuslice-node PRIVATE gpuslice_admission gpuslice_container gpuslice_kubelet_api gpuslice_metrics
                      CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(gpuslice-node PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS gpuslice-node DESTINATION bin COMPONENT node)
add_dependencies(gpuslice-node gpuslice)
