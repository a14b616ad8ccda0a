# cmake -DFILES=a;b -DOUTPUT=x.inc -P Embed.cmake: writes {"name", "text"}, for each file.

set(pairs "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND pairs "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${pairs}")
