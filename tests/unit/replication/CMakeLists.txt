gyre_test(replication_test SOURCES local_scan_test.cc local_store_test.cc quorum_test.cc
          LIBRARIES gyre_simulator)
