# cmake -S examples/serve -B serve -DCMAKE_PREFIX_PATH=WHERE_KILN_IS && cmake --build serve
cmake_minimum_required(VERSION 3.25)
project(Serve CXX)
find_package(Kiln REQUIRED)

add_executable(serve Main.cpp)
target_compile_features(serve PRIVATE cxx_std_20)
target_link_libraries(serve PRIVATE Kiln::kiln ${CMAKE_DL_LIBS})
