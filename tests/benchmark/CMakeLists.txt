# Built only for the benchmarks, but for slow_disk, which tests use too.
gyre_proto_library(gyre_etcd_proto ROOT ${CMAKE_CURRENT_SOURCE_DIR} SERVICES etcd.proto)
set_target_properties(gyre_etcd_proto PROPERTIES EXCLUDE_FROM_ALL ON)

add_executable(peer_load EXCLUDE_FROM_ALL etcd_driver.cc redis_driver.cc peer_load.cc)
gyre_source_target(peer_load)
target_link_libraries(peer_load PRIVATE gyre_allocator gyre_cli_flags gyre_client gyre_etcd_proto)

add_executable(sst_rate EXCLUDE_FROM_ALL sst_rate.cc)
gyre_source_target(sst_rate)
target_link_libraries(sst_rate PRIVATE RocksDB::rocksdb gyre_disk gyre_format)

add_executable(echo_server EXCLUDE_FROM_ALL echo_server.cc)
gyre_source_target(echo_server)
target_link_libraries(echo_server PRIVATE gyre_allocator gyre_api_proto)

add_library(slow_disk MODULE slow_disk.cc)
gyre_source_target(slow_disk NO_PCH)

add_custom_target(benchmarks DEPENDS echo_server peer_load slow_disk sst_rate)
