# A user's project, with strict warnings and the oldest standards that the headers promise.
cmake_minimum_required(VERSION 3.25)
project(Consumer C CXX)
find_package(Kiln 0.1 REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

file(CONFIGURE OUTPUT Wrapper.cpp CONTENT "#include <kiln/kiln.hpp>\n")
add_executable(matmul ${EXAMPLES}/matmul.c ${PROJECT_BINARY_DIR}/Wrapper.cpp)
target_link_libraries(matmul PRIVATE Kiln::kiln)
