# Most of a file's compile time goes to templates that its neighbours instantiate too, so the files
# of a folder are compiled as one. Their file-local names must differ.
option(KILN_UNITY "Compile each folder as one file; turn it off for an editor's sake" ON)

function(kiln_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KILN_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${target}/${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
