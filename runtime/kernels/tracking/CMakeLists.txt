kerbsight_module(_tracking module.cpp tracks.cpp)
target_compile_options(_tracking PRIVATE -fno-math-errno -ffp-contract=off)
