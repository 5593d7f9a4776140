file(GLOB sources CONFIGURE_DEPENDS *.cpp)
Python_add_library(_core MODULE WITH_SOABI ${sources})
target_include_directories(_core PRIVATE ..)
target_link_libraries(_core PRIVATE mpsnn mpsnn_pybind11)
target_compile_options(_core PRIVATE ${MPSNN_LIGHT_OPTIMIZATION})
# pybind11's own code is most of each file, so one unit builds much faster than several.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden)
if(MPSNN_SANITIZE)
  # Optimizing so many instrumented templates takes minutes.
  target_compile_options(_core PRIVATE -O0)
endif()
