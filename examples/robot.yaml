# A pavement robot. It runs as it is: kerbsight run examples/robot.yaml --frames 20
# Paths are relative to this file. Lengths are in metres and angles in degrees.
vehicle: {kind: ground, width_m: 0.6, length_m: 0.8, height_m: 0.7, max_step_m: 0.04}

cameras:
  - source: sim                # or a KITTI-style folder
    # calibration: rig.yaml    # without it, the source's own
    # The left camera, from the footprint's centre on the ground: x forward, y left, z up.
    mount: {position_m: [0.3, 0, 0.5], pitch_down_deg: 15}
    # mask: {polygons_px: [[[200, 399], [240, 380], [400, 380], [440, 399]]]}   # the robot's own bumper

stereo: {max_disparity: 128, threads: 1}

# detector: {model: det.onnx, rate_hz: 10}

outputs:
  # - jsonl:scenes.jsonl
  # - mavlink+udp://127.0.0.1:14550?autopilot=px4
