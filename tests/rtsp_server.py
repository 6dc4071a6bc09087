"""GStreamer's RTSP server on loopback: `python3 rtsp_server.py PORT PASSWORD`. It prints its port."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "videotestsrc is-live=true pattern=snow ! video/x-raw,format=I420,width=128,height=48,framerate=20/1 "
    "! jpegenc ! rtpjpegpay name=pay0"
)
role = "viewer, media.factory.access=(boolean)true, media.factory.construct=(boolean)true"
factory.add_role_from_structure(Gst.Structure.new_from_string(role))
token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
auth.add_basic(GstRtspServer.RTSPAuth.make_basic("robot", sys.argv[2]), token)
server.set_auth(auth)
server.get_mount_points().add_factory("/pair", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
