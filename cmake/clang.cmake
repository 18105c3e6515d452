# A toolchain file: Clang 22, with the libstdc++ of the GCC on PATH instead of Debian's version 12.
execute_process(COMMAND c++ -print-libgcc-file-name OUTPUT_VARIABLE libgcc
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc PARENT_PATH gcc_directory)
set(CMAKE_C_COMPILER clang-22 --gcc-install-dir=${gcc_directory})
set(CMAKE_CXX_COMPILER clang++-22 --gcc-install-dir=${gcc_directory})
