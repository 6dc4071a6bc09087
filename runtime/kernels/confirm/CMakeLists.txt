kerbsight_module(_confirm module.cpp checks.cpp planes.cpp patches.cpp)
target_compile_options(_confirm PRIVATE -O3 -fno-trapping-math -fno-math-errno -ffp-contract=off)
