# fast-gwcnet-drive on the test data's real pairs, without their labels. --data is KERBSIGHT_DATA.
# Of kitti2015, the first eight pairs are learnt from, and the labels of the last four validate.
base: fast-gwcnet-drive
options:
  train:
    - {drive: {source: kitti2015, part: [0, 0.67]}, weight: 3}
    - {drive: sequences/kitti-odometry-00, weight: 1.5}
    - {drive: field/kitti-raw/drive0001, weight: 1.5}
    - {drive: field/euroc-flight/keyframes, weight: 0.7}
    - {drive: field/boofcv-garden/chair01, weight: 0.1}
    - {drive: field/boofcv-garden/wall01, weight: 0.1}
    - {drive: field/walker-kerb/path, weight: 0.1}
    - {rendered: 300, weight: 2.3}
  validation: [{path: kitti2015, match: ["000019_*", "00015?_*"]}]
  export_size: [1248, 384]
