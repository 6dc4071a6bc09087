# A robot with three stereo cameras, merged into one scene. It runs as it is:
#   kerbsight run examples/multi-camera.yaml --frames 20
vehicle: {kind: ground, width_m: 0.6, length_m: 0.8, height_m: 0.7}

cameras:
  - name: front
    source: sim                # on the robot, each has its own device and calibration
    mount: {position_m: [0.35, 0, 0.5], pitch_down_deg: 15}
  - name: left
    source: sim
    mount: {position_m: [0.2, 0.25, 0.5], pitch_down_deg: 20, yaw_deg: 70}
  - name: right
    source: sim
    mount: {position_m: [0.2, -0.25, 0.5], pitch_down_deg: 20, yaw_deg: -70}

# The cameras share each model. With an embedder, an object keeps one identity across them.
# detector: {model: det.onnx, rate_hz: 5}
# embedder: {model: embedder.onnx}

outputs:
  # - jsonl:scenes.jsonl
  # - can://can0
