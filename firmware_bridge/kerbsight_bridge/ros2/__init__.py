"""ROS 2 through rclpy, which comes with ROS and not from pip."""
