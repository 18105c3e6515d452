# GCC 16's objects need a newer libstdc++ than Debian 12 has. This copies the compiler's libstdc++,
# libgcc_s, and sanitizer runtimes if they are used, into lib/gyre, where executables find them.
#
# With -static-libstdc++, Debian's C++ libraries would load a second libstdc++, and streams and
# locales would pass between the two. A shared library of the same SONAME replaces it for them too.
#
# Sets GYRE_RUNTIME_FILES to the copies, and GYRE_LIBSTDCXX_VERSION to a version such as 6.0.36.
# Both are empty if the compiler uses the system's libraries.
include(GNUInstallDirs)

block(PROPAGATE GYRE_RUNTIME_FILES GYRE_LIBSTDCXX_VERSION CMAKE_BUILD_RPATH)
  set(names libstdc++.so libgcc_s.so.1)
  # Clang links its sanitizer runtimes statically.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set(sanitizers address leak thread undefined)
    set(runtimes asan lsan tsan ubsan)
    foreach(sanitizer runtime IN ZIP_LISTS sanitizers runtimes)
      if(GYRE_SANITIZE MATCHES ${sanitizer})
        list(APPEND names lib${runtime}.so)
      endif()
    endforeach()
  endif()

  set(directory ${PROJECT_BINARY_DIR}/lib/gyre)
  file(MAKE_DIRECTORY ${directory})
  foreach(name IN LISTS names)
    unset(library)
    find_library(library ${name} PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
                 NO_DEFAULT_PATH NO_CACHE REQUIRED)
    file(REAL_PATH ${library} library)
    if(library MATCHES "^(/usr)?/lib(64)?/")
      continue()
    endif()
    if(NOT library MATCHES "/(lib[^/]+[.]so[.]([0-9]+))([.0-9]*)$")
      message(FATAL_ERROR "Cannot derive a SONAME from ${library}")
    endif()
    set(copy ${directory}/${CMAKE_MATCH_1})
    if(name STREQUAL libstdc++.so)
      set(GYRE_LIBSTDCXX_VERSION ${CMAKE_MATCH_2}${CMAKE_MATCH_3})
    endif()
    # The rename leaves the previous copy intact for running processes that have mapped it.
    execute_process(COMMAND ${CMAKE_STRIP} --strip-debug -o ${copy}.new ${library}
                    COMMAND_ERROR_IS_FATAL ANY)
    file(RENAME ${copy}.new ${copy})
    list(APPEND GYRE_RUNTIME_FILES ${copy})
  endforeach()
  list(APPEND CMAKE_BUILD_RPATH ${directory})
endblock()

# DT_RPATH, unlike DT_RUNPATH, also applies to the dependencies of libraries, and LD_LIBRARY_PATH
# cannot override it with an older libstdc++.
add_link_options(LINKER:--disable-new-dtags)
