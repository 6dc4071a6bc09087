# PyPI's ROS 2 build has no tf2_msgs, vision_msgs or nav2_msgs, so the tests generate the types that they need.
# The fields are those of ROS 2 Humble and later. Name one with -DPACKAGE.
cmake_minimum_required(VERSION 3.20)
project(${PACKAGE} C CXX)
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(CONFIGURE OUTPUT package.xml CONTENT [[<package format="3">
  <name>${PACKAGE}</name><version>0.0.0</version><description>For tests</description>
  <maintainer email="none@example.invalid">Kerbsight</maintainer><license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>]])
ament_package_xml(DIRECTORY ${CMAKE_BINARY_DIR})

set(folder ${CMAKE_SOURCE_DIR}/${PACKAGE})
file(GLOB messages RELATIVE ${folder} ${folder}/msg/*.msg)
list(TRANSFORM messages PREPEND ${folder}:)
rosidl_generate_interfaces(${PACKAGE} ${messages} DEPENDENCIES geometry_msgs std_msgs)
