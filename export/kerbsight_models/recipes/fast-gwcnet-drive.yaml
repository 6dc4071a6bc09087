# The small Fast-GwcNet on your own drive, which needs no labels, and on rendered scenes. It needs no GPU.
# --data is a stereo folder, a ROS 2 bag or a recording. Its last tenth is kept for validation.
base: fast-gwcnet-edge
steps: 15000
options:
  train:
    - {drive: {source: ., part: [0, 0.9]}, weight: 3}
    - {rendered: 300}
  validation: [{drive: {source: ., part: [0.9, 1]}, limit: 16}]
  crop: {zoom: 1.3, vertical_error_px: 0.3}
  export_size: null # the drive's own
