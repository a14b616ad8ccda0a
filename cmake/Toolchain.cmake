# The tools that a bare `cmake -S . -B build` picks. Included before project().

find_program(KILN_LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${KILN_LLVM_CONFIG} --prefix
  OUTPUT_VARIABLE KILN_LLVM_PREFIX OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or RelWithDebInfo")
set(CMAKE_C_COMPILER clang-22 CACHE STRING "The C compiler")
set(CMAKE_CXX_COMPILER clang++-22 CACHE STRING "The C++ compiler")

# -B, since the ld.lld on the PATH may belong to an older LLVM.
add_link_options(-fuse-ld=lld -B${KILN_LLVM_PREFIX}/bin)

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE)
  # The base folder lets checkouts share hits; the sloppiness is what precompiled headers need.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${KILN_CCACHE})
endif()
