find_package(nlohmann_json CONFIG REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

# Separate, because the client library needs nothing else from here.
add_library(gyre_format STATIC format.cc)
gyre_source_target(gyre_format)
target_link_libraries(gyre_format PUBLIC absl::status)

add_library(gyre_runtime STATIC log.cc log_queue.cc redaction.cc resource_limits.cc text.cc)
gyre_source_target(gyre_runtime)
target_link_libraries(gyre_runtime PUBLIC absl::flat_hash_map absl::statusor Boost::headers gyre_format
                      PRIVATE absl::strings nlohmann_json::nlohmann_json PkgConfig::utf8proc
                              spdlog::spdlog Threads::Threads)

# mimalloc gives two fifths more pipelined gets than glibc's malloc. Sanitizers bring their own.
add_library(gyre_allocator STATIC process_memory.cc)
gyre_source_target(gyre_allocator)
find_library(MIMALLOC_LIBRARY mimalloc)
if(MIMALLOC_LIBRARY AND NOT GYRE_SANITIZE)
  target_link_libraries(gyre_allocator PUBLIC ${MIMALLOC_LIBRARY})
  target_compile_definitions(gyre_allocator PRIVATE GYRE_MIMALLOC)
endif()
