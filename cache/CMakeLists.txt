# What the compiler and the runtime share.
add_library(kiln-image STATIC Files.cpp Image.cpp Sources.cpp)
target_link_libraries(kiln-image PUBLIC nlohmann_json::nlohmann_json)
kiln_compile_by_folder(kiln-image)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(kiln-cache STATIC Builds.cpp CompileLock.cpp Entry.cpp Fp8Report.cpp Key.cpp Store.cpp)
target_include_directories(kiln-cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(kiln-cache PUBLIC kiln-image ${fmt_target})
kiln_compile_by_folder(kiln-cache)
