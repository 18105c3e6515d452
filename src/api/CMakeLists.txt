add_library(gyre_api STATIC address.cc request_id.cc validation.cc)
gyre_source_target(gyre_api)
target_link_libraries(gyre_api PUBLIC absl::status absl::statusor
                      PRIVATE absl::cord absl::strings gyre_format)

# Separate, because the installed client library does not log.
add_library(gyre_grpc_log STATIC grpc_log.cc)
gyre_source_target(gyre_grpc_log)
target_link_libraries(gyre_grpc_log PRIVATE gyre_runtime gRPC::grpc++ protobuf::libprotobuf)
if(TARGET absl::log_sink_registry)
  set_source_files_properties(grpc_log.cc PROPERTIES COMPILE_DEFINITIONS GYRE_ABSL_LOG)
  target_link_libraries(gyre_grpc_log
                        PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
