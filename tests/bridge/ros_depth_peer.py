"""Runs where rclpy is: a plain rclpy publisher of depth and colour, and a pipeline on its topics."""

import itertools
import sys
import threading
import time

import numpy as np
import rclpy
from sensor_msgs.msg import CameraInfo, Image

import kerbsight as ks
from depth_scenes import CAMERA, RIG, depth_and_image, millimetres, sees_the_box
from doubles import eventually

SPACE = sys.argv[1]
state = {"colour": True}


def publish():
    node = rclpy.create_node("camera", namespace=SPACE)
    kinds = {"mm/image_raw": Image, "m/image_rect": Image, "color/image_raw": Image}
    kinds |= {"mm/camera_info": CameraInfo, "m/camera_info": CameraInfo}
    publishers = {topic: node.create_publisher(kind, topic, 1) for topic, kind in kinds.items()}
    k = RIG.raw.left.matrix
    matrices = {"k": k.ravel(), "r": np.eye(3).ravel(), "p": np.c_[k, np.zeros(3)].ravel()}
    for depth_m, image in itertools.cycle([depth_and_image(seed) for seed in range(40)]):
        if not threading.main_thread().is_alive():
            return
        info = CameraInfo(width=320, height=200, distortion_model="plumb_bob", d=[0.0] * 5, **matrices)
        info.header.stamp, info.header.frame_id = node.get_clock().now().to_msg(), "color_optical"
        pictures = {"mm/image_raw": ("16UC1", millimetres(depth_m)), "m/image_rect": ("32FC1", depth_m)}
        pictures |= {"color/image_raw": ("bgr8", image)} if state["colour"] else {}
        for topic, (encoding, pixels) in pictures.items():
            message = Image(
                header=info.header, width=320, height=200, encoding=encoding, step=pixels[0].nbytes
            )
            message.data.frombytes(pixels.tobytes())
            publishers[topic].publish(message)
        publishers["mm/camera_info"].publish(info)
        publishers["m/camera_info"].publish(info)
        time.sleep(0.1)


def wait_for(scenes, pictured):
    eventually(lambda: sees_the_box(scene := next(scenes)) and scene.views[0].frame.pictured == pictured, 45)


rclpy.init()
threading.Thread(target=publish).start()
for topic in ("mm/image_raw", "m/image_rect"):
    camera = {"source": f"ros2://{SPACE}?depth={topic}&color=color/image_raw", "baseline_m": 0.2, **CAMERA}
    with ks.Pipeline(ks.Config(cameras=[camera], expiry_ms=2000)) as pipeline:
        for state["colour"] in (True, False):
            wait_for(iter(pipeline), state["colour"])
            print(topic, pipeline.sources[0].rig.focal_px, state["colour"], flush=True)
