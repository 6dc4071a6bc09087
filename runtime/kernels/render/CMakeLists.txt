kerbsight_module(_render module.cpp render.cpp visibility.cpp shading.cpp)
# The first two let the shading loops vectorise. The third keeps pictures the same on every processor.
target_compile_options(_render PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=off)
