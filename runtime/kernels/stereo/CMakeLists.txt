kerbsight_module(_stereo module.cpp matcher.cpp speckles.cpp path_portable.cpp path_avx2.cpp path_neon.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(path_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
