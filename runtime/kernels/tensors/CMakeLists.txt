kerbsight_module(_tensors module.cpp labels.cpp)
target_compile_options(_tensors PRIVATE -O3 -fno-trapping-math -ffp-contract=off)
