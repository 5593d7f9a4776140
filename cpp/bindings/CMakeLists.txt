execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_include_directories(_core PRIVATE ..)
target_link_libraries(_core PRIVATE mpsnn)
target_compile_options(_core PRIVATE ${MPSNN_LIGHT_OPTIMIZATION})
# pybind11's own code is most of each file, so one unit builds much faster than several.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                       INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib)

install(TARGETS _core LIBRARY DESTINATION mpsnn)
install(TARGETS mpsnn LIBRARY DESTINATION mpsnn/lib)
