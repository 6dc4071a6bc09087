# A drone with PX4. It runs as it is, towards a simulator's port on this machine:
#   kerbsight run examples/drone.yaml --frames 20
vehicle: {kind: drone, width_m: 0.5, length_m: 0.5, height_m: 0.3}

cameras:
  - source: sim                # on the drone: realsense://, or csi://0,1?size=1280x720&fps=30
    # calibration: rig.yaml
    # The left camera, from the drone's centre. Roll and pitch come from the autopilot.
    mount: {position_m: [0.1, 0, 0]}

# detector: {model: det.onnx, rate_hz: 5}

outputs:
  - mavlink+udp://127.0.0.1:14540?autopilot=px4   # on the drone: mavlink+serial:///dev/ttyTHS1?baud=921600
