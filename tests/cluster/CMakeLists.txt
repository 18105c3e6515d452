set(GYRE_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with pytest, grpcio, protobuf and xxhash")

add_library(unreadable_file MODULE unreadable_file.cc)
gyre_source_target(unreadable_file NO_PCH)

file(GLOB modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS test_*.py)
list(TRANSFORM modules REPLACE "test_(.*).py" "\\1")
# The longest first, so that a parallel run ends early.
list(PREPEND modules overload memory disk_space repair soak real_data history membership transfer
     transaction_faults upgrade scale items clients)
list(REMOVE_DUPLICATES modules)

foreach(name ${modules})
  add_test(NAME cluster.${name}
           COMMAND ${GYRE_PYTHON} -B -m pytest -p no:cacheprovider -ra test_${name}.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(cluster.${name} PROPERTIES ENVIRONMENT GYRE=$<TARGET_FILE:gyre>
                       LABELS cluster TIMEOUT 900)
endforeach()
# Their floods fill every core, so with more neighbors their bystanders time out.
set_tests_properties(cluster.overload cluster.memory PROPERTIES PROCESSORS 2)
if(GYRE_SANITIZE MATCHES thread)
  # With a neighbor, messages take so long that contending increments reach their deadline.
  set_tests_properties(cluster.clients PROPERTIES RUN_SERIAL ON)
endif()
