gyre_test(client_test SOURCES client_test.cc routing_test.cc updates_test.cc
          LIBRARIES gyre_client gyre_runtime)
