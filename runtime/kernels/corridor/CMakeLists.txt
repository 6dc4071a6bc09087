kerbsight_module(_corridor module.cpp paint.cpp edges.cpp)
# Without fused multiplies, x86 and Arm round alike.
target_compile_options(_corridor PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off)
