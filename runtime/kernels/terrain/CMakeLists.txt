kerbsight_module(_terrain module.cpp plane.cpp panorama.cpp strips.cpp ground.cpp stixels.cpp air.cpp scan.cpp parallax.cpp
                 sides.cpp hazards.cpp ground_memory.cpp local_map.cpp)
set_target_properties(_terrain PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
# Without fused multiplies, x86 and Arm round alike.
target_compile_options(_terrain PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off)
