add_library(gyre_history STATIC history.cc serializability.cc)
gyre_source_target(gyre_history)
target_link_libraries(gyre_history PUBLIC gyre_format)

gyre_test(history_test SOURCES history_test.cc serializability_test.cc LIBRARIES gyre_history)

# Run by tests/cluster/test_history.py.
add_executable(history_workload store_client.cc workload.cc)
gyre_source_target(history_workload)
target_link_libraries(history_workload PRIVATE gyre_cli_support gyre_client gyre_history)
