add_library(gyre_sim_scheduler INTERFACE)
target_link_libraries(gyre_sim_scheduler INTERFACE gyre_runtime)

add_library(gyre_simulator STATIC cluster.cc disk.cc host.cc nemesis.cc network.cc random_run.cc
                                  transaction_workload.cc workload.cc)
gyre_source_target(gyre_simulator)
target_link_libraries(gyre_simulator PUBLIC gyre_history gyre_service gyre_sim_scheduler)

add_executable(gyre_simulate main.cc)
gyre_source_target(gyre_simulate)
target_link_libraries(gyre_simulate PRIVATE gyre_allocator gyre_simulator absl::flags
                                            absl::flags_parse)
set_target_properties(gyre_simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME simulation.random COMMAND gyre_simulate --seeds 2000)
add_test(NAME simulation.mutations_apply
         COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/run_mutation_tests.py --check)

gyre_test(scenario_test
          SOURCES admin_scenarios_test.cc clock_scenarios_test.cc corruption_scenarios_test.cc
                  rollback_scenarios_test.cc service_scenarios_test.cc data_scenarios_test.cc ring_scenarios_test.cc
                  transaction_scenarios_test.cc
          LIBRARIES gyre_simulator)
gyre_test(scale_test SOURCES scale_test.cc LIBRARIES gyre_simulator)
# It runs the scheduler through millions of events.
set_source_files_properties(scale_test.cc PROPERTIES COMPILE_OPTIONS -O1
                            SKIP_PRECOMPILE_HEADERS ON)
