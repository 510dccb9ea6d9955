"""What a Jetson says about itself in /proc, /sys and /etc. Any one reading may be absent."""

import re
from dataclasses import dataclass
from pathlib import Path

_GPU_CLOCKS = ("17000000.gpu", "gpu-gpc-0")
_OFFLINE_C = -256
_TOTALS = (
    ("VDD_IN",),  # Orin Nano and NX: the module's input.
    ("VIN",),  # Thor: the input of the module and its carrier.
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin.
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor on a carrier with no input monitor.
)


@dataclass(frozen=True)
class Board:
    """A Jetson whose file system starts at `root`."""

    root: Path
    model: str
    l4t: str | None

    @classmethod
    def find(cls, root: Path = Path("/")) -> "Board | None":
        """None on any other machine."""
        model = _text(root / "proc/device-tree/model")
        release = re.search(r"R(\d+).*?REVISION: ([\d.]+)", _text(root / "etc/nv_tegra_release"))
        # A carrier's maker may rename the model, and a container may hide the device tree.
        if not release and "jetson" not in model.lower():
            return None
        return cls(root, model or "Jetson", ".".join(release.groups()) if release else None)

    def power_modes(self) -> dict[int, str]:
        """The name of each nvpmodel mode by its number, which differs between modules."""
        settings = _text(self.root / "etc/nvpmodel.conf")
        modes = re.findall(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", settings, re.M)
        return {int(number): name for number, name in modes}

    def power_mode(self) -> str | None:
        """The name of the present mode."""
        found = re.search(r"pmode:(\d+)", _text(self.root / "var/lib/nvpmodel/status"))
        return self.power_modes().get(int(found[1]), f"mode {int(found[1])}") if found else None

    def clocks_mhz(self) -> dict[str, float]:
        """The GPU's clock and the fastest CPU cluster's."""
        cpus = self.root.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq")
        gpus = (self.root / "sys/class/devfreq" / name / "cur_freq" for name in _GPU_CLOCKS)
        clocks = {
            "gpu": max(_number(file) or 0 for file in gpus) / 1e6,
            "cpu": max((_number(file) or 0 for file in cpus), default=0) / 1e3,
        }
        return {name: clock for name, clock in clocks.items() if clock}

    def temperatures_c(self) -> dict[str, float]:
        """Each thermal zone that is powered."""
        zones = sorted(self.root.glob("sys/devices/virtual/thermal/thermal_zone*"))
        return {
            _text(zone / "type").removesuffix("-thermal"): reading / 1000
            for zone in zones
            if (reading := _number(zone / "temp")) is not None and reading / 1000 > _OFFLINE_C
        }

    def rails_w(self) -> dict[str, float]:
        """The power on each monitored rail."""
        drivers, rails = self.root / "sys/bus/i2c/drivers", {}
        for label in sorted(drivers.glob("ina3221/*/hwmon/hwmon*/in[1-3]_label")):
            millivolts, milliamps = (
                _number(label.with_name(f"{kind}{label.name[2]}_input")) for kind in ("in", "curr")
            )
            if millivolts is not None and milliamps is not None:
                rails[_text(label)] = millivolts * milliamps / 1e6
        for file in drivers.glob("ina238/*/hwmon/hwmon*/power1_input"):
            if (microwatts := _number(file)) is not None:
                rails["VIN"] = microwatts / 1e6
        return rails


def total_w(rails: dict[str, float]) -> float | None:
    """The whole board's power, counting no rail that lies inside another."""
    complete = (names for names in _TOTALS if all(name in rails for name in names))
    return next((sum(rails[name] for name in names) for names in complete), None)


def _text(path: Path) -> str:
    try:
        # Unbuffered, because a sensor that is switched off answers EAGAIN, which reads as None.
        with path.open("rb", buffering=0) as file:
            return (file.read() or b"").decode(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def _number(path: Path) -> float | None:
    text = _text(path)
    return float(text) if re.fullmatch(r"-?[0-9]+", text) else None
