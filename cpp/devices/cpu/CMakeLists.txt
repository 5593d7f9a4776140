file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(mpsnn PRIVATE ${sources})
