# The lowering is plain C++, and builds everywhere.
target_sources(mpsnn PRIVATE kernel_source.cpp launches.cpp lowering.cpp nodes.cpp schedule.cpp)

# Metal compiles one string, so the headers that the kernels share with the host go in front of them.
set(metal_source "")
foreach(part ../../core/integers.h kernel_arguments.h kernels.metal)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${part})
  file(READ ${part} content)
  string(REGEX REPLACE "#(include|pragma once)[^\n]*" "" content "${content}")
  string(APPEND metal_source "${content}")
endforeach()
file(CONFIGURE OUTPUT embedded_kernels.inc CONTENT "R\"metal(@metal_source@)metal\"" @ONLY)
set_source_files_properties(kernel_source.cpp TARGET_DIRECTORY mpsnn PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

if(NOT MPSNN_MPS)
  target_sources(mpsnn PRIVATE unavailable.cpp)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.mm)
target_sources(mpsnn PRIVATE ${sources})
# The C++ compiler knows Objective-C++ by the extension, so the project needs no second language.
set_source_files_properties(${sources} TARGET_DIRECTORY mpsnn PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xobjective-c++;-fobjc-arc")
# Without CoreGraphics, a command-line program has no default Metal device.
target_link_libraries(mpsnn PRIVATE "-framework CoreGraphics" "-framework Foundation" "-framework Metal"
                                    "-framework MetalPerformanceShaders")
