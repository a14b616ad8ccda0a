# Generates code from the .td files under the current folder, by convention:
#
#   */X/XOps.td  ->  X{Dialect,Ops,Types,Attrs,Enums}.{h,cpp}.inc, for the dialect "x"
#   Y/Passes.td  ->  Y/Passes.h.inc, with registerYPasses()
#
# Each result is included by its path from the repository's root.

# Appends `output`, which lies in the build tree's twin of the .td file's folder, to `generated`.
function(kiln_tablegen td output)
  cmake_path(GET td PARENT_PATH folder)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${output})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  add_custom_command(OUTPUT ${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${td}
      -I ${PROJECT_SOURCE_DIR} -I ${KILN_LLVM_PREFIX}/include
      --write-if-changed -o ${output} -d ${output}.d
    DEPENDS ${td}
    DEPFILE ${output}.d
    VERBATIM)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

function(kiln_add_tablegen_target target)
  set(generated)
  file(GLOB dialects CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*/*Ops.td)
  set(extensions h cpp)
  set(kinds decls defs)
  foreach(td IN LISTS dialects)
    string(REGEX REPLACE ".*/(.*)Ops.td" "\\1" name ${td})
    string(TOLOWER ${name} dialect)
    foreach(extension kind IN ZIP_LISTS extensions kinds)
      set(inc ${extension}.inc)
      kiln_tablegen(${td} ${name}Dialect.${inc} -gen-dialect-${kind} -dialect=${dialect})
      kiln_tablegen(${td} ${name}Ops.${inc} -gen-op-${kind})
      kiln_tablegen(${td} ${name}Types.${inc} -gen-typedef-${kind} -typedefs-dialect=${dialect})
      kiln_tablegen(${td} ${name}Attrs.${inc} -gen-attrdef-${kind} -attrdefs-dialect=${dialect})
      kiln_tablegen(${td} ${name}Enums.${inc} -gen-enum-${kind})
    endforeach()
  endforeach()

  file(GLOB_RECURSE passes CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} Passes.td)
  foreach(td IN LISTS passes)
    cmake_path(GET td PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    kiln_tablegen(${td} Passes.h.inc -gen-pass-decls -name ${name})
  endforeach()
  add_custom_target(${target} DEPENDS ${generated})
endfunction()
