# CREStereo in two passes, the first at half size.
base: crestereo
inputs: [half_left, half_right, left, right]
