kerbsight_module(_views module.cpp depth.cpp remap.cpp rows.cpp slip.cpp)
target_compile_options(_views PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off)
