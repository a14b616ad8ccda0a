# Finds LLVM, MLIR and LLD, and defines `kiln-llvm`: their headers, and LLVM's archives with only
# the back ends that Kiln uses. A program linked with it runs where no LLVM is installed.

find_package(MLIR 22.1 REQUIRED CONFIG HINTS ${KILN_LLVM_PREFIX})
find_package(LLD REQUIRED CONFIG HINTS ${KILN_LLVM_PREFIX})

set(back_ends X86 NVPTX AMDGPU)

# Debian's archives of MLIR and LLD name the shared libLLVM, and LLVM's name Z3 and Polly.
get_directory_property(imported_targets IMPORTED_TARGETS)
foreach(target IN LISTS imported_targets)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(FILTER libraries EXCLUDE REGEX "^LLVM$|LINK_ONLY:LLVM>|libz3|Polly")
    list(TRANSFORM libraries REPLACE libzstd_shared libzstd_static) # A wheel cannot count on it.
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()

# LLD still refers to Polly and initialises every back end, so those left out get empty functions.
set(stubs "void getPollyPluginInfo(void) __asm__(\"_Z18getPollyPluginInfov\");\n")
string(APPEND stubs "void getPollyPluginInfo(void) {}\n")
foreach(back_end IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT back_end IN_LIST back_ends)
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND stubs "void LLVMInitialize${back_end}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT LLVMStubs.c CONTENT "${stubs}")

llvm_map_components_to_libnames(components ${back_ends} DTLTO LTO Object Option Passes)
add_library(kiln-llvm STATIC ${PROJECT_BINARY_DIR}/LLVMStubs.c)
target_include_directories(kiln-llvm SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(kiln-llvm PUBLIC ${components})
# Not position independent: relocating LLVM's tables would cost every compile milliseconds.
target_link_options(kiln-llvm PUBLIC -no-pie LINKER:--gc-sections,--as-needed)
