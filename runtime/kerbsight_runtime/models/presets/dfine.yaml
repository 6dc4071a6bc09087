# D-FINE from its authors' exporter.
base: rtdetr
