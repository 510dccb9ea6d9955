"""An H.264 camera on loopback, whose frames show when they were taken. Prints its port.

It runs under the system's Python, with Debian's python3-gi and gir1.2-gst-rtsp-server-1.0.
"""

import time

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

CAPS = "video/x-raw,format=GRAY8,width=640,height=360,framerate=25/1"
LAUNCH = (
    f"( appsrc name=sensor is-live=true do-timestamp=true format=time caps={CAPS} ! videoconvert "
    "! video/x-raw,format=I420 ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=25 "
    "! rtph264pay name=pay0 config-interval=1 )"
)


def take_frame(sensor):
    """The clock's milliseconds, as 40 black or white bars."""
    now = int(time.monotonic() * 1000)
    row = b"".join(bytes([255 * (now >> bit & 1)]) * 16 for bit in range(40))
    return sensor.emit("push-buffer", Gst.Buffer.new_wrapped(row * 360)) == Gst.FlowReturn.OK


def start(factory, media):
    GLib.timeout_add(40, take_frame, media.get_element().get_by_name("sensor"))


Gst.init(None)
server, factory = GstRtspServer.RTSPServer(), GstRtspServer.RTSPMediaFactory()
server.set_address("127.0.0.1")
server.set_service("0")
factory.set_launch(LAUNCH)
factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # UDP would listen beyond loopback
factory.connect("media-configure", start)
server.get_mount_points().add_factory("/door", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
