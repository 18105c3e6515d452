pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)

add_library(gyre_transport STATIC
  credentials.cc event_loop.cc executor.cc http2/grpc_framing.cc http2/grpc_stream.cc
  http2/http2_connection.cc listener.cc peer_dialer.cc peer_network.cc peer_service.cc socket.cc)
gyre_source_target(gyre_transport)
target_link_libraries(gyre_transport PUBLIC gyre_api gyre_messaging gyre_security
                                            gyre_transport_proto PkgConfig::nghttp2 Threads::Threads
                      PRIVATE absl::strings)
