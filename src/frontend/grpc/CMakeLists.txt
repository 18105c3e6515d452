add_library(gyre_grpc_frontend STATIC
  admin_service.cc batch_handler.cc grpc_frontend.cc health_service.cc pipeline_stream_handler.cc
  reflection_service.cc requests.cc responses.cc server_call.cc transact_handler.cc
  unary_call_handler.cc)
gyre_source_target(gyre_grpc_frontend)
target_link_libraries(gyre_grpc_frontend PUBLIC gyre_service gyre_standard_proto gyre_transport
                      PRIVATE absl::cleanup)
