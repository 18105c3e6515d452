find_package(nlohmann_json CONFIG REQUIRED)
pkg_check_modules(libzstd REQUIRED IMPORTED_TARGET libzstd)

# Both are in every build, so that the linter knows how to compile them.
foreach(driver libfuzzer property_test)
  add_library(fuzz_${driver} OBJECT ${driver}.cc)
  gyre_source_target(fuzz_${driver})
  target_link_libraries(fuzz_${driver} PUBLIC gyre_format)
endforeach()

# gyre_fuzz_target(NAME [SOURCES file...] LIBRARIES target...): NAME.cc as a fuzzer if GYRE_SANITIZE
# has libFuzzer's coverage, and otherwise as a test. SOURCES spare a fuzzer's build a large library.
function(gyre_fuzz_target name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  if(GYRE_SANITIZE MATCHES fuzzer-no-link)
    set(program ${name}_fuzzer)
    add_executable(${program} ${name}.cc ${arg_SOURCES})
    target_link_libraries(${program} PRIVATE fuzz_libfuzzer -fsanitize=fuzzer)
  else()
    set(program ${name}_property_test)
    add_executable(${program} ${name}.cc ${arg_SOURCES})
    target_link_libraries(${program} PRIVATE fuzz_property_test)
    add_test(NAME property.${name} COMMAND ${program})
    set_tests_properties(property.${name} PROPERTIES TIMEOUT 300)
  endif()
  gyre_source_target(${program})
  target_link_libraries(${program} PRIVATE ${arg_LIBRARIES})
endfunction()

gyre_fuzz_target(backup LIBRARIES gyre_cli_files gyre_membership gyre_storage PkgConfig::libzstd)
gyre_fuzz_target(cgroup LIBRARIES gyre_runtime)
gyre_fuzz_target(cursor SOURCES src/service/cursor.cc LIBRARIES gyre_peer_proto gyre_storage)
gyre_fuzz_target(grpc_framing SOURCES src/transport/http2/grpc_framing.cc
                 LIBRARIES gyre_runtime absl::strings protobuf::libprotobuf)
gyre_fuzz_target(import LIBRARIES gyre_cli_files nlohmann_json::nlohmann_json)
gyre_fuzz_target(item_key LIBRARIES gyre_storage)
gyre_fuzz_target(record SOURCES src/replication/coordinator/update_history.cc LIBRARIES gyre_storage)
gyre_fuzz_target(ring LIBRARIES gyre_membership)
gyre_fuzz_target(rocks_formats SOURCES storage/rocksdb/recovery/log_scanner.cc storage/rocksdb/recovery/sst_format.cc
                 LIBRARIES gyre_storage RocksDB::rocksdb protobuf::libprotobuf)
gyre_fuzz_target(text LIBRARIES gyre_cli_support absl::strings)
gyre_fuzz_target(transaction LIBRARIES gyre_cli_files)
gyre_fuzz_target(wire SOURCES src/replication/intent.cc src/replication/request_log.cc
                 src/replication/wire.cc LIBRARIES gyre_peer_proto gyre_storage)
