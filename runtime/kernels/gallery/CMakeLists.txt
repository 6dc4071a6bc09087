kerbsight_module(_gallery module.cpp)
target_compile_options(_gallery PRIVATE -O3 -fwrapv -ffp-contract=off)
