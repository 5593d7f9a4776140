# Header-only dependencies come from the PyPI packages that carry them, or from the system.

find_package(Threads REQUIRED)
if(MPSNN_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python COMPONENTS Interpreter)
endif()

# Makes `target` supply the folder of `header`, looking first in `subfolder` of the Python package `package`.
function(mpsnn_find_headers target header package subfolder)
  if(Python_FOUND)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
              "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
      OUTPUT_VARIABLE package_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(folder ${header} HINTS ${package_folder}/${subfolder} NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "${header} was not found. Install it, or run: pip install ${package}")
  endif()
  # pip's build environment has a new path each time. A copy keeps rebuilds incremental and compiler caches warm.
  cmake_path(GET header PARENT_PATH library)
  file(COPY ${folder}/${library} DESTINATION ${PROJECT_BINARY_DIR}/${target})
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/${target})
endfunction()

mpsnn_find_headers(mpsnn_xsimd xsimd/xsimd.hpp pythran .)
mpsnn_find_headers(mpsnn_json nlohmann/json.hpp nlohmann_json include)
if(MPSNN_PYTHON)
  mpsnn_find_headers(mpsnn_pybind11 pybind11/pybind11.h pybind11 include)
endif()
