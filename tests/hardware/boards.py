"""File trees laid out as three Jetsons lay out theirs. The readings are made up."""

MONITOR = "sys/bus/i2c/drivers/ina3221/{}/hwmon/hwmon1"
BOARDS = {
    "orin-nano": {
        "model": "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super",
        "release": (36, "4.3"),
        "modes": ["15W", "25W", "MAXN_SUPER"],
        "mode": 2,
        "gpu": ("17000000.gpu", 1020),
        "rails": {
            "1-0040": [
                ("VDD_IN", 5000, 1600),
                ("VDD_CPU_GPU_CV", 5000, 500),
                ("VDD_SOC", 5000, 300),
            ]
        },
    },
    "agx-orin": {
        "model": "NVIDIA Jetson AGX Orin Developer Kit",
        "release": (36, "4.0"),
        "modes": ["MAXN", "MODE_15W", "MODE_30W", "MODE_50W"],
        "mode": 2,
        "gpu": ("17000000.gpu", 612),
        "rails": {
            "1-0040": [
                ("VDD_GPU_SOC", 20000, 500),
                ("VDD_CPU_CV", 20000, 100),
                ("VIN_SYS_5V0", 5000, 1000),
            ],
            "1-0041": [("NC", None, None), ("VDDQ_VDD2_1V8AO", 5000, 200)],
        },
    },
    "thor": {
        "model": "NVIDIA Jetson AGX Thor Developer Kit",
        "release": (38, "2.1"),
        "modes": ["MAXN", "120W"],
        "mode": 1,
        "gpu": ("gpu-gpc-0", 1386),
        "rails": {
            "2-0040": [
                ("VDD_GPU", 20000, 1000),
                ("VDD_CPU_SOC_MSS", 20000, 500),
                ("VIN_SYS_5V0", 5000, 1200),
            ]
        },
        "more": {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 42_000_000},
    },
}


def write_board(root, name):
    board = BOARDS[name]
    modes = (f"< POWER_MODEL ID={i} NAME={mode} >" for i, mode in enumerate(board["modes"]))
    files = {
        "etc/nv_tegra_release": "# R{} (release), REVISION: {}, GCID: 1".format(*board["release"]),
        "etc/nvpmodel.conf": "\n".join([*modes, "# < POWER_MODEL ID=2 NAME=COMMENT >"]),
        "var/lib/nvpmodel/status": f"pmode:{board['mode']:04} fmode:quiet",
        f"sys/class/devfreq/{board['gpu'][0]}/cur_freq": board["gpu"][1] * 10**6,
        "sys/class/devfreq/15340000.vic/cur_freq": 1_900_000_000,
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 729_600,
        "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": 1_728_000,
        **board.get("more", {}),
    }
    for index, (zone, reading) in enumerate({"cpu": 48_500, "cv0": None, "gpu": -256_000}.items()):
        files[f"sys/devices/virtual/thermal/thermal_zone{index}/type"] = f"{zone}-thermal"
        files[f"sys/devices/virtual/thermal/thermal_zone{index}/temp"] = reading
    for address, rails in board["rails"].items():
        monitor = MONITOR.format(address)
        files |= {f"{monitor}/in7_label": "sum of shunt voltages", f"{monitor}/in7_input": 9000}
        for n, rail in enumerate(rails, 1):
            names = f"{monitor}/in{n}_label", f"{monitor}/in{n}_input", f"{monitor}/curr{n}_input"
            files |= dict(zip(names, rail, strict=True))
    for file, content in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (root / file).mkdir()  # Reading it fails, as a sensor that is switched off does.
        else:
            (root / file).write_text(f"{content}\n")
    (root / "proc/device-tree").mkdir(parents=True)
    (root / "proc/device-tree/model").write_text(board["model"] + "\0")
    return root
