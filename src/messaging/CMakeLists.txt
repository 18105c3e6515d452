add_library(gyre_messaging STATIC
  load_limit.cc message_sender.cc peer_clocks.cc rollback_detector.cc rpc_client.cc)
gyre_source_target(gyre_messaging)
target_link_libraries(gyre_messaging PUBLIC gyre_membership gyre_peer_proto absl::flat_hash_map)
