# The library, its headers and its CMake package. A wheel holds the same tree inside the folder mpsnn/.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mpsnn)
install(TARGETS mpsnn EXPORT mpsnn INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/cpp/include/mpsnn TYPE INCLUDE)
install(EXPORT mpsnn NAMESPACE mpsnn:: FILE mpsnnConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(mpsnnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/mpsnnConfigVersion.cmake DESTINATION ${package_folder})

if(MPSNN_PYTHON)
  set_target_properties(_core PROPERTIES INSTALL_RPATH
                                         $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${CMAKE_INSTALL_LIBDIR})
  install(TARGETS _core LIBRARY DESTINATION .)
endif()
