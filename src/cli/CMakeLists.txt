find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(libzstd REQUIRED IMPORTED_TARGET libzstd)

# What the program shares with its unit tests and with the load generators for other stores.
add_library(gyre_cli_support STATIC
  bench/load_generator.cc output/applied.cc output/hex.cc output/interrupt.cc
  output/item_json.cc output/json.cc output/output.cc output/progress.cc output/units.cc)
gyre_source_target(gyre_cli_support)
target_link_libraries(gyre_cli_support
                      PUBLIC gyre_runtime absl::flat_hash_map absl::status
                      PRIVATE absl::strings absl::time nlohmann_json::nlohmann_json
                              protobuf::libprotobuf)

# The files of import, export and backup.
add_library(gyre_cli_files STATIC
  formats/backup_file.cc formats/csv.cc formats/export_format.cc formats/json_array.cc
  formats/json_rows.cc formats/lines.cc formats/rows.cc formats/table_rows.cc
  formats/transaction_json.cc)
gyre_source_target(gyre_cli_files)
target_link_libraries(gyre_cli_files PUBLIC gyre_backup_proto gyre_cli_support
                      PRIVATE ${CSV_LIBRARY} absl::strings gyre_api gyre_membership gyre_storage
                              nlohmann_json::nlohmann_json PkgConfig::libzstd)

add_library(gyre_cli_flags STATIC
  bench/workload_usage.cc flags/flags.cc flags/settings.cc flags/spelling.cc)
gyre_source_target(gyre_cli_flags)
target_link_libraries(gyre_cli_flags PUBLIC gyre_cli_support
                      PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus)

# Optimize every object of the program alike: the linker keeps the first copy of each template
# instantiation, so one object at -O0 would supply std::string to the whole server.
add_executable(gyre
  bench/bench.cc commands/backup.cc commands/certs.cc commands/cluster_usage.cc
  commands/connection_options.cc commands/data_usage.cc commands/demo.cc commands/dry_run.cc
  commands/import.cc commands/inspect.cc commands/items.cc commands/keyspaces.cc commands/listing.cc
  commands/membership.cc commands/plan.cc commands/plan_usage.cc commands/plan_view.cc
  commands/security_usage.cc commands/tokens.cc commands/transaction.cc commands/upgrade.cc
  flags/completion.cc flags/manual.cc flags/usage.cc
  main.cc output/chart.cc)
gyre_source_target(gyre)
target_compile_definitions(gyre PRIVATE GYRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gyre PRIVATE gyre_allocator gyre_cli_files gyre_cli_flags gyre_client
                                   gyre_grpc_log gyre_plan gyre_security gyre_server)
set_target_properties(gyre PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Newer versions of Abseil deprecate the only decoder of hexadecimal that Debian's has.
set_source_files_properties(output/hex.cc PROPERTIES COMPILE_OPTIONS -Wno-deprecated-declarations)
