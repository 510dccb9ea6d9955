"""Load the plugin in NVIDIA's registry, and make one: register.py LIBRARY FIELDS_AS_JSON"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorrt_lean_libs  # noqa: F401 (it loads the library that the bindings need)

# isort: split
import tensorrt_lean_bindings as trt

from edgebio.engine.library import load_plugin
from edgebio.plugin.fields import CREATOR

load_plugin(trt, Path(sys.argv[1]))
creator = trt.get_plugin_registry().get_creator(*CREATOR)
kinds = trt.PluginFieldType
values = {
    name: (value.encode(), kinds.CHAR) if name == "entry" else (np.int32(value), kinds.INT32)
    for name, value in json.loads(sys.argv[2]).items()
}
fields = [trt.PluginField(name, *value) for name, value in values.items()]
given = trt.PluginFieldCollection(fields)
plugin = creator.create_plugin("node", given, trt.TensorRTPhase.RUNTIME)
core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
print(json.dumps([core.plugin_name, core.plugin_version, core.plugin_namespace]))
