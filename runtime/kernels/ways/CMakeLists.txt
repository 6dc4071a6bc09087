kerbsight_module(_ways module.cpp paint.cpp edges.cpp)
# Without fused multiplies, x86 and Arm round alike.
target_compile_options(_ways PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off)
