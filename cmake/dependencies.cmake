# Header-only dependencies come from the system, or from the PyPI packages that carry them.

find_package(Threads REQUIRED)
if(MPSNN_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python COMPONENTS Interpreter)
endif()

# Makes `target` supply `header`, looking first in the folder `subfolder` of the Python package `package`.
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
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${folder})
endfunction()

mpsnn_find_headers(mpsnn_xsimd xsimd/xsimd.hpp pythran .)
