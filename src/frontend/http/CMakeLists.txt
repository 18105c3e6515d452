pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
# Its CMake package would ask for the web server and the HTTP client of its other parts.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

# The dashboard's files become string literals.
file(GLOB page_files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/page CONFIGURE_DEPENDS page/*)
foreach(name ${page_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} text)
  string(APPEND PAGE_FILES "{\"/${name}\", R\"gyre_page(${text})gyre_page\"},\n")
endforeach()
configure_file(page.cc.in page.cc @ONLY)

add_library(gyre_http_frontend STATIC
  ${CMAKE_CURRENT_BINARY_DIR}/page.cc connection.cc http_endpoints.cc http_server.cc metrics.cc)
gyre_source_target(gyre_http_frontend)
set_source_files_properties(metrics.cc PROPERTIES
                            COMPILE_DEFINITIONS GYRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gyre_http_frontend
  PUBLIC gyre_api gyre_api_proto gyre_node gyre_transport
  PRIVATE absl::cleanup absl::strings PkgConfig::httplib PkgConfig::prometheus
          Threads::Threads)
