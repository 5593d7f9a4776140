cmake_minimum_required(VERSION 3.24)
project(mpsnn VERSION 0.1.0 LANGUAGES CXX)

option(MPSNN_PYTHON "Build the Python extension" OFF)
option(MPSNN_CUDA "Build the CUDA device" OFF)
option(MPSNN_MPS "Build the MPS device" ${APPLE})
option(MPSNN_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX,OBJCXX>:-Wall;-Wextra>")
# GCC reports every copy of an empty std::optional under this warning.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)

include(cmake/dependencies.cmake)
add_subdirectory(cpp)
include(cmake/install.cmake)
