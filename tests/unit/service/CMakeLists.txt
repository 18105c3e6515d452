gyre_test(service_test SOURCES admission_controller_test.cc fair_scheduler_test.cc
          LIBRARIES gyre_service gyre_sim_scheduler)
