kerbsight_module(_terrain module.cpp grid.cpp walk.cpp)
target_compile_options(_terrain PRIVATE -fno-math-errno -fno-trapping-math)
