# Tunes the result of fast-gwcnet-paper on KITTI 2015, with every tenth pair set aside. It has NOT been run.
base: fast-gwcnet-paper
start_from: runs/paper
steps: 3400
optimizer: {halve_at: [0.67, 0.67, 0.67]}
options:
  train: [{path: kitti2015, match: ["*[1-9]_10.png"]}]
  validation: [{path: kitti2015, match: ["*0_10.png"]}]
  export_size: [1248, 384]
