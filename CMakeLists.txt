cmake_minimum_required(VERSION 3.25)
include(cmake/Toolchain.cmake)
project(Kiln VERSION 0.1.0 LANGUAGES C CXX)

option(KILN_COMPILER "Build kilnc, which needs LLVM and MLIR" ON)
option(KILN_PYTHON "Build the Python extension" OFF)
option(KILN_TESTS "Build the tests" ON)
set(KILN_SANITIZE "" CACHE STRING "For -fsanitize, such as thread or address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
  "SHELL:-Xclang -fno-pch-timestamp") # So that ccache can keep precompiled headers.
include_directories(${PROJECT_SOURCE_DIR})
if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

if(KILN_SANITIZE)
  set(fmt_target fmt::fmt)
else() # Slower to build, but what is installed needs no libfmt.
  set(fmt_target fmt::fmt-header-only)
endif()
# Parsing these takes half the time of a file that uses them.
set(common_headers <algorithm> <filesystem> <mutex> <regex> <fmt/format.h> <nlohmann/json.hpp>)
include(cmake/Notices.cmake)
include(cmake/Unity.cmake)

add_subdirectory(cache)
if(KILN_COMPILER)
  include(cmake/StaticLLVM.cmake)
  add_subdirectory(compiler)
endif()
add_subdirectory(runtime)
add_subdirectory(tools)
if(KILN_PYTHON)
  add_subdirectory(python)
endif()
if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
