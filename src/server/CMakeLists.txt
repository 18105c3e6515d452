add_library(gyre_server STATIC
  local_host.cc node_status_provider.cc options.cc running_node.cc server.cc)
gyre_source_target(gyre_server)
target_link_libraries(gyre_server
  PUBLIC absl::status
  PRIVATE gyre_allocator gyre_disk gyre_grpc_frontend gyre_http_frontend )
set_source_files_properties(options.cc PROPERTIES
                            COMPILE_DEFINITIONS GYRE_VERSION="${PROJECT_VERSION}")
