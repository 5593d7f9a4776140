# Writes each of `headers` to `output` as a C++ pair of its name and its text.
foreach(header ${headers})
  file(READ ${header} contents)
  string(APPEND embedded "{\"${header}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE ${output} "${embedded}")
